package logmill.clients;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/** The program for Kafka Streams: a repartition and a count, exactly once. */
public final class StreamsCount {
  private StreamsCount() {}

  /** Takes the bootstrap addresses. */
  public static void main(String[] arguments) throws Exception {
    Counting.run("streams", arguments[0], StreamsCount::start);
  }

  private static AutoCloseable start(Cluster cluster, Topic input, Topic output) throws Exception {
    StreamsBuilder builder = new StreamsBuilder();
    builder
        .<String, String>stream(input.name())
        .groupBy((key, number) -> Counting.keyOf(number))
        .count(Materialized.as(Stores.inMemoryKeyValueStore("counts")))
        .toStream()
        .mapValues(count -> Long.toString(count))
        .to(output.name());

    Path state = Files.createTempDirectory("streams");
    Properties settings = new Properties();
    settings.putAll(
        cluster.settings(
            Map.of(
                "application.id", "streams-count",
                "processing.guarantee", "exactly_once_v2",
                "group.protocol", "classic",
                "state.dir", state.toString(),
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                // Without a cache, every intermediate count is written.
                "statestore.cache.max.bytes", 0,
                "repartition.purge.interval.ms", 500,
                "consumer.session.timeout.ms", 6000,
                "consumer.heartbeat.interval.ms", 200)));
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    streams.setUncaughtExceptionHandler(failure -> StreamThreadExceptionResponse.REPLACE_THREAD);
    streams.start();
    return () -> {
      Program.check(streams.close(Program.DEADLINE), "Kafka Streams did not stop");
      Utils.delete(state.toFile());
    };
  }
}
