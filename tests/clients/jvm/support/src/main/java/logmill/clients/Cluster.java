package logmill.clients;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Makes clients that notice a failover quickly. */
final class Cluster {
  static final Map<String, Object> CONSUMER =
      Map.of(
          "group.protocol", "classic",
          "isolation.level", "read_committed",
          "auto.offset.reset", "earliest",
          "enable.auto.commit", "false",
          "session.timeout.ms", "6000",
          "heartbeat.interval.ms", "200",
          "fetch.max.wait.ms", "100");

  final Admin admin;
  private final String bootstrap;
  private final Map<String, String> login;

  Cluster(String bootstrap) {
    this(bootstrap, Map.of());
  }

  Cluster(String bootstrap, Map<String, String> login) {
    this.bootstrap = bootstrap;
    this.login = login;
    admin = Admin.create(settings(Map.of()));
  }

  Map<String, Object> settings(Map<String, ?> more) {
    Map<String, Object> settings = new HashMap<>(more);
    settings.putAll(login);
    settings.put("bootstrap.servers", bootstrap);
    settings.put("retry.backoff.ms", "50");
    settings.put("retry.backoff.max.ms", "250");
    settings.put("reconnect.backoff.max.ms", "250");
    return settings;
  }

  Topic create(String name, int partitions) throws Exception {
    NewTopic topic = new NewTopic(name, Optional.of(partitions), Optional.empty());
    admin.createTopics(List.of(topic)).all().get();
    return new Topic(this, name, partitions);
  }

  KafkaProducer<String, String> producer(Map<String, ?> more) {
    return new KafkaProducer<>(settings(more), new StringSerializer(), new StringSerializer());
  }

  KafkaProducer<String, String> transactionalProducer(String id) {
    KafkaProducer<String, String> producer = producer(Map.of("transactional.id", id));
    producer.initTransactions();
    return producer;
  }

  KafkaConsumer<String, String> consumer(Map<String, ?> more) {
    Map<String, Object> settings = settings(CONSUMER);
    settings.putAll(more);
    if ("consumer".equals(settings.get("group.protocol"))) {
      // In this protocol, the broker sets both.
      settings.remove("session.timeout.ms");
      settings.remove("heartbeat.interval.ms");
    }
    return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }
}
