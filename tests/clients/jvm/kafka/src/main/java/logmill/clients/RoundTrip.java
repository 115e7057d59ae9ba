package logmill.clients;

import static java.nio.charset.StandardCharsets.UTF_8;
import static logmill.clients.Program.expect;
import static org.apache.kafka.common.IsolationLevel.READ_COMMITTED;

import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;

/** Records come back as they were written, are found by time, and can be deleted. */
final class RoundTrip {
  private record Sample(long time, String key, String value, List<Header> headers) {
    static Sample of(ConsumerRecord<String, String> record) {
      List<Header> headers = List.of(record.headers().toArray());
      return new Sample(record.timestamp(), record.key(), record.value(), headers);
    }
  }

  private static final long START = System.currentTimeMillis() - 60_000;
  private static final List<Header> HEADERS =
      List.of(
          new RecordHeader("twice", "a".getBytes(UTF_8)),
          new RecordHeader("twice", new byte[0]),
          new RecordHeader("null", (byte[]) null));
  private static final List<Sample> SAMPLES =
      List.of(
          new Sample(START, "key", "compressible ".repeat(200), HEADERS),
          new Sample(START + 1000, null, "null key", List.of()),
          new Sample(START + 2000, "null value", null, List.of()),
          new Sample(START + 3000, "", "", List.of()));

  private RoundTrip() {}

  static void run(Cluster cluster) throws Exception {
    for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
      Topic topic = cluster.create("java-" + codec, 1);
      // The long linger makes one batch, which look-ups and deletion then have to look inside.
      try (var producer = cluster.producer(Map.of("compression.type", codec, "linger.ms", 1000))) {
        for (Sample s : SAMPLES) {
          producer.send(new ProducerRecord<>(topic.name(), 0, s.time, s.key, s.value, s.headers));
        }
      }
      topic.seal();
      expect(topic.name(), SAMPLES, topic.read(READ_COMMITTED).stream().map(Sample::of).toList());
      findByTime(topic);
      deleteTwo(topic);
    }
  }

  private static void findByTime(Topic topic) {
    var partition = topic.partition(0);
    try (var consumer = topic.cluster().consumer(Map.of())) {
      var found = consumer.offsetsForTimes(Map.of(partition, START + 1500)).get(partition);
      expect("the offset by time in " + partition, 2L, found == null ? null : found.offset());
      expect("its timestamp", START + 2000, found.timestamp());
      var future = consumer.offsetsForTimes(Map.of(partition, START + 86_400_000)).get(partition);
      expect("the offset for tomorrow in " + partition, null, future);
    }
  }

  private static void deleteTwo(Topic topic) throws Exception {
    var partition = topic.partition(0);
    var result =
        topic.cluster().admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(2)));
    expect("the low watermark", 2L, result.lowWatermarks().get(partition).get().lowWatermark());
    var left = topic.read(READ_COMMITTED).stream().map(Sample::of).toList();
    expect(topic.name() + " after deleteRecords", SAMPLES.subList(2, 4), left);
  }
}
