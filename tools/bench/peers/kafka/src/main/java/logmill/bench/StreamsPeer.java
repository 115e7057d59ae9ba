package logmill.bench;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.Stores;

/** The jobs in Kafka Streams, written for speed: binary state, and no needless repartitioning. */
public final class StreamsPeer {
  private static final Serde<String> TEXT = Serdes.String();

  private KafkaStreams streams;

  private StreamsPeer() {}

  /** Serves {@code start}, {@code running} and {@code stop}. */
  public static void main(String[] arguments) {
    Commands.serve(new StreamsPeer()::handle);
  }

  private String handle(String command, Map<String, String> settings) {
    switch (command) {
      case "start" -> start(settings);
      case "running" -> {
        return String.valueOf(streams.state() == KafkaStreams.State.RUNNING);
      }
      case "stop" -> {
        streams.close();
        streams.cleanUp();
      }
      default -> throw new IllegalArgumentException(command);
    }
    return "null";
  }

  private void start(Map<String, String> settings) {
    Topology topology = topology(settings);
    Properties properties = new Properties();
    properties.putAll(settings);
    properties.put("processing.guarantee", "exactly_once_v2");
    streams = new KafkaStreams(topology, properties);
    streams.setUncaughtExceptionHandler(
        cause -> {
          Commands.fail(cause);
          return null;
        });
    streams.start();
  }

  private static Topology topology(Map<String, String> settings) {
    StreamsBuilder builder = new StreamsBuilder();
    String job = settings.remove("job");
    KStream<String, Event> events = builder.stream(settings.remove("input"), events());
    if (settings.remove("api") != null) {
      builder.addStateStore(
          Stores.keyValueStoreBuilder(
                  Stores.inMemoryKeyValueStore(CountingProcessor.STORE), TEXT, totals())
              .withCachingEnabled());
      events
          .process(CountingProcessor::new, CountingProcessor.STORE)
          .to(settings.remove("output"), Produced.with(TEXT, TEXT));
      return builder.build();
    }
    KGroupedStream<String, Long> amounts =
        job.equals("shuffle")
            ? events
                .map((page, event) -> KeyValue.pair(event.user, event.amount))
                .groupByKey(Grouped.with(TEXT, Serdes.Long()))
            : events.mapValues(event -> event.amount).groupByKey(Grouped.with(TEXT, Serdes.Long()));
    KStream<String, String> rows =
        job.equals("window") ? windowed(amounts, settings.remove("emit")) : running(amounts);
    rows.to(settings.remove("output"), Produced.with(TEXT, TEXT));
    return builder.build();
  }

  private static KStream<String, String> running(KGroupedStream<String, Long> amounts) {
    return amounts
        .aggregate(Totals::new, StreamsPeer::add, Materialized.with(TEXT, totals()))
        .toStream()
        .mapValues((user, totals) -> totals.runningRow(user));
  }

  /** Updates are the cheaper, but they do not say when a window is complete. */
  private static KStream<String, String> windowed(
      KGroupedStream<String, Long> amounts, String emit) {
    KTable<Windowed<String>, Totals> windows =
        amounts
            .windowedBy(TimeWindows.ofSizeWithNoGrace(Duration.ofMinutes(1)))
            .aggregate(Totals::new, StreamsPeer::add, Materialized.with(TEXT, totals()));
    if (!emit.equals("updates")) {
      windows = windows.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
    }
    return windows
        .toStream()
        .map(
            (key, totals) ->
                KeyValue.pair(key.key(), totals.windowRow(key.key(), key.window().start())));
  }

  private static Totals add(String user, Long amount, Totals totals) {
    return totals.add(amount);
  }

  private static Consumed<String, Event> events() {
    Serde<Event> json =
        Serdes.serdeFrom(
            (topic, event) -> {
              throw new UnsupportedOperationException("events are only read");
            },
            (topic, bytes) -> Event.parse(bytes));
    return Consumed.with(TEXT, json)
        .withTimestampExtractor((record, partitionTime) -> ((Event) record.value()).at);
  }

  private static Serde<Totals> totals() {
    return Serdes.serdeFrom(
        (topic, totals) ->
            ByteBuffer.allocate(24)
                .putLong(totals.count)
                .putLong(totals.total)
                .putLong(totals.most)
                .array(),
        (topic, bytes) -> {
          if (bytes == null) {
            return null;
          }
          ByteBuffer buffer = ByteBuffer.wrap(bytes);
          Totals totals = new Totals();
          totals.count = buffer.getLong();
          totals.total = buffer.getLong();
          totals.most = buffer.getLong();
          return totals;
        });
  }
}
