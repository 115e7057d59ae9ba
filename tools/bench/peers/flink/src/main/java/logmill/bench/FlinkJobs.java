package logmill.bench;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The jobs in Flink's DataStream API, with incremental aggregates. */
final class FlinkJobs {
  /** The tasks run in this JVM, so they see it. */
  static final AtomicBoolean FAIL_ONCE = new AtomicBoolean();

  private FlinkJobs() {}

  static DataStream<String> running(KeyedStream<Event, String> events) {
    return events.map(new Running());
  }

  static DataStream<String> windowed(KeyedStream<Event, String> events) {
    return events
        .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
        .aggregate(new Adding(), new Closing());
  }

  private static final class Running extends RichMapFunction<Event, String> {
    private static final long serialVersionUID = 1;

    private transient ValueState<Totals> state;

    @Override
    public void open(OpenContext context) {
      state = getRuntimeContext().getState(new ValueStateDescriptor<>("totals", Totals.class));
    }

    @Override
    public String map(Event event) throws Exception {
      if (FAIL_ONCE.get() && FAIL_ONCE.getAndSet(false)) {
        throw new IllegalStateException("a deliberate failure");
      }
      Totals before = state.value();
      Totals totals = (before == null ? new Totals() : before).add(event.amount);
      state.update(totals);
      return totals.runningRow(event.user);
    }
  }

  private static final class Adding implements AggregateFunction<Event, Totals, Totals> {
    private static final long serialVersionUID = 1;

    @Override
    public Totals createAccumulator() {
      return new Totals();
    }

    @Override
    public Totals add(Event event, Totals totals) {
      return totals.add(event.amount);
    }

    @Override
    public Totals getResult(Totals totals) {
      return totals;
    }

    @Override
    public Totals merge(Totals one, Totals other) {
      throw new UnsupportedOperationException("tumbling windows do not merge");
    }
  }

  private static final class Closing
      extends ProcessWindowFunction<Totals, String, String, TimeWindow> {
    private static final long serialVersionUID = 1;

    @Override
    public void process(
        String user, Context context, Iterable<Totals> totals, Collector<String> rows) {
      rows.collect(totals.iterator().next().windowRow(user, context.window().getStart()));
    }
  }
}
