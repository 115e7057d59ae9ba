package logmill.bench;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;

/** The clients of one Kafka broker. */
record Broker(String address, String stateDir, int partitions) {
  void createTopic(String name) throws Exception {
    try (Admin admin = Admin.create(settings())) {
      admin.createTopics(List.of(new NewTopic(name, partitions, (short) 1))).all().get();
    }
  }

  KafkaProducer<String, String> producer(int lingerMillis) {
    Map<String, Object> settings = settings();
    settings.putAll(Map.of("acks", "all", "linger.ms", lingerMillis, "batch.size", 512 << 10));
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  KafkaConsumer<String, String> committedReader(String topic) {
    Map<String, Object> settings = settings();
    settings.putAll(Map.of("isolation.level", "read_committed", "max.poll.records", 100_000));
    settings.put("auto.offset.reset", "earliest");
    KafkaConsumer<String, String> consumer =
        new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    consumer.assign(
        IntStream.range(0, partitions).mapToObj(id -> new TopicPartition(topic, id)).toList());
    consumer.poll(Duration.ofMillis(200));
    return consumer;
  }

  /** Returns once the job runs, so that joining the group and opening stores are not timed. */
  KafkaStreams start(String name, Topology topology, List<String> tuning) throws Exception {
    Properties settings = new Properties();
    settings.putAll(settings());
    settings.put("application.id", name);
    settings.put("state.dir", stateDir);
    settings.put("processing.guarantee", "exactly_once_v2");
    for (String setting : tuning) {
      String[] parts = setting.split("=", 2);
      settings.put(parts[0], parts[1]);
    }
    KafkaStreams streams = new KafkaStreams(topology, settings);
    CountDownLatch running = new CountDownLatch(1);
    streams.setStateListener(
        (now, before) -> {
          if (now == KafkaStreams.State.RUNNING) {
            running.countDown();
          } else if (now == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    streams.start();
    running.await();
    return streams;
  }

  private Map<String, Object> settings() {
    return new HashMap<>(Map.of("bootstrap.servers", address));
  }
}
