package logmill.clients;

import static logmill.clients.Program.await;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;

/** A topic that the program has created. */
record Topic(Cluster cluster, String name, int size) {
  private static final String SEAL = "seal";

  TopicPartition partition(int index) {
    return new TopicPartition(name, index);
  }

  List<TopicPartition> partitions() {
    return IntStream.range(0, size).mapToObj(this::partition).toList();
  }

  /** Marks the end of each partition, so that a reader can tell that no duplicate follows. */
  void seal() throws Exception {
    try (var producer = cluster.producer(Map.of())) {
      for (int index = 0; index < size; index++) {
        producer.send(new ProducerRecord<>(name, index, null, SEAL)).get();
      }
    }
  }

  /** Everything before the seals. A transaction that was left open makes this time out. */
  List<ConsumerRecord<String, String>> read(IsolationLevel isolation) throws Exception {
    Predicate<ConsumerRecord<String, String>> isSeal = record -> SEAL.equals(record.value());
    var records =
        readUntil("the seals", isolation, all -> all.stream().filter(isSeal).count() >= size);
    return records.stream().filter(isSeal.negate()).toList();
  }

  void awaitCommitted(int count) throws Exception {
    readUntil(count + " records", IsolationLevel.READ_COMMITTED, all -> all.size() >= count);
  }

  private List<ConsumerRecord<String, String>> readUntil(
      String what, IsolationLevel isolation, Predicate<List<ConsumerRecord<String, String>>> done)
      throws Exception {
    List<ConsumerRecord<String, String>> records = new ArrayList<>();
    try (var consumer = cluster.consumer(Map.of("isolation.level", isolation.toString()))) {
      consumer.assign(partitions());
      await(
          what + " in " + name,
          () -> {
            consumer.poll(Duration.ofMillis(100)).forEach(records::add);
            return done.test(records);
          });
    }
    return records;
  }
}
