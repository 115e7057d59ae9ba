package logmill.bench;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;

/** The two jobs, written for speed: no repartitioning, binary state, and streaming JSON. */
final class Jobs {
  private static final JsonFactory JSON = new JsonFactory();
  private static final Serde<String> TEXT = Serdes.String();

  private record Event(long amount, long at) {}

  private record Totals(long count, long total, long most) {
    Totals plus(Event event) {
      return new Totals(count + 1, total + event.amount, Math.max(most, event.amount));
    }
  }

  private Jobs() {}

  /** Count, sum and maximum for each user and minute. */
  static Topology windowed(String input, String output) {
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(input, events())
        .groupByKey()
        .windowedBy(TimeWindows.ofSizeWithNoGrace(Duration.ofMinutes(1)))
        .aggregate(
            () -> new Totals(0, 0, Long.MIN_VALUE),
            (user, event, totals) -> totals.plus(event),
            Materialized.with(TEXT, totals()))
        .toStream()
        .mapValues(
            (key, totals) ->
                "{\"user\":\"" + key.key() + "\",\"minute\":" + key.window().start()
                    + ",\"n\":" + totals.count + ",\"total\":" + totals.total
                    + ",\"most\":" + totals.most + "}")
        .selectKey((key, row) -> key.key() + "@" + key.window().start())
        .to(output, Produced.with(TEXT, TEXT));
    return builder.build();
  }

  /** A running count and sum for each user. */
  static Topology running(String input, String output) {
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(input, events())
        .groupByKey()
        .aggregate(
            () -> new Totals(0, 0, Long.MIN_VALUE),
            (user, event, totals) -> totals.plus(event),
            Materialized.with(TEXT, totals()))
        .toStream()
        .mapValues(
            (user, totals) ->
                "{\"user\":\"" + user + "\",\"n\":" + totals.count
                    + ",\"total\":" + totals.total + "}")
        .to(output, Produced.with(TEXT, TEXT));
    return builder.build();
  }

  /** The number after {@code "n":} in a result. */
  static long count(String row) {
    int start = row.indexOf("\"n\":") + 4;
    return Long.parseLong(row, start, row.indexOf(',', start), 10);
  }

  private static Consumed<String, Event> events() {
    Serde<Event> json =
        Serdes.serdeFrom(
            (topic, event) -> {
              throw new UnsupportedOperationException("events are only read");
            },
            (topic, bytes) -> parse(bytes));
    return Consumed.with(TEXT, json)
        .withTimestampExtractor((record, partitionTime) -> ((Event) record.value()).at);
  }

  private static Event parse(byte[] bytes) {
    long amount = 0;
    long at = 0;
    try (JsonParser parser = JSON.createParser(bytes)) {
      parser.nextToken();
      while (parser.nextToken() == JsonToken.FIELD_NAME) {
        String name = parser.currentName();
        parser.nextToken();
        switch (name) {
          case "amount" -> amount = parser.getLongValue();
          case "at" -> at = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
    return new Event(amount, at);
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
          return new Totals(buffer.getLong(), buffer.getLong(), buffer.getLong());
        });
  }
}
