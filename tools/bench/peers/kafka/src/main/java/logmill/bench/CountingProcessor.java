package logmill.bench;

import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** The running count in the Processor API, with one row for each event. */
final class CountingProcessor implements Processor<String, Event, String, String> {
  static final String STORE = "totals";

  private ProcessorContext<String, String> context;
  private KeyValueStore<String, Totals> store;

  @Override
  public void init(ProcessorContext<String, String> context) {
    this.context = context;
    store = context.getStateStore(STORE);
  }

  @Override
  public void process(Record<String, Event> event) {
    Totals before = store.get(event.key());
    Totals totals = (before == null ? new Totals() : before).add(event.value().amount);
    store.put(event.key(), totals);
    context.forward(event.withValue(totals.runningRow(event.key())));
  }
}
