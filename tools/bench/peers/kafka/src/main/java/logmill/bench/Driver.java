package logmill.bench;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The one client of every system: Kafka's own producer, and its read_committed consumer. */
public final class Driver {
  private static final Duration POLL = Duration.ofMillis(500);

  /** With no answer for this long, the missing ones are lost. */
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  /** For the producer and the consumer alike. They look for a new leader without long pauses. */
  private static final Map<String, String> CLIENT =
      Map.of(
          "send.buffer.bytes", "-1",
          "receive.buffer.bytes", "-1",
          "retry.backoff.ms", "20",
          "retry.backoff.max.ms", "50",
          "reconnect.backoff.max.ms", "100",
          "enable.metrics.push", "false");

  private final Map<String, Object> client = new HashMap<>(CLIENT);
  private KafkaConsumer<byte[], byte[]> consumer;
  private Workload workload;
  private String input;
  private long sent;

  private Driver() {}

  /** A topic is opened for one workload, has several runs, and is closed. */
  public static void main(String[] arguments) {
    Commands.serve(new Driver()::handle);
  }

  private String handle(String command, Map<String, String> settings) throws Exception {
    switch (command) {
      case "connect" -> client.putAll(settings);
      case "create" ->
          create(settings.remove("topic"), Short.parseShort(settings.remove("replicas")), settings);
      case "clear" -> deleteTopics(settings.get("prefix"));
      case "open" -> open(settings.get("job"), settings.get("input"), settings.get("output"));
      case "run" -> {
        int events = Integer.parseInt(settings.remove("events"));
        return run(new Run(sent, events, Long.parseLong(settings.remove("rate"))), settings);
      }
      case "close" -> {
        // Every event is accounted for, so a further answer would be a wrong one.
        consumer.poll(POLL.dividedBy(2)).forEach(answer -> accept(answer, System.nanoTime()));
        consumer.close();
      }
      default -> throw new IllegalArgumentException(command);
    }
    return "null";
  }

  private void create(String name, short replicas, Map<String, String> configs) throws Exception {
    try (Admin admin = Admin.create(client)) {
      while (admin.describeCluster().nodes().get().size() < replicas) {
        Thread.sleep(POLL.toMillis());
      }
      NewTopic topic = new NewTopic(name, Workload.PARTITIONS, replicas).configs(configs);
      admin.createTopics(List.of(topic)).all().get();
    }
  }

  private void deleteTopics(String prefix) throws Exception {
    try (Admin admin = Admin.create(client)) {
      var names = admin.listTopics().names().get().stream();
      admin.deleteTopics(names.filter(name -> name.startsWith(prefix)).toList()).all().get();
    }
  }

  private void open(String job, String from, String output) {
    input = from;
    sent = 0;
    workload = workload(job, input);
    Map<String, Object> settings = new HashMap<>(client);
    settings.putAll(Map.of("isolation.level", "read_committed", "auto.offset.reset", "earliest"));
    settings.putAll(Map.of("max.poll.records", 10_000, "allow.auto.create.topics", false));
    consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    List<TopicPartition> partitions =
        IntStream.range(0, Workload.PARTITIONS)
            .mapToObj(number -> new TopicPartition(output, number))
            .toList();
    consumer.assign(partitions);
    partitions.forEach(consumer::position);
  }

  private static Workload workload(String job, String topic) {
    return switch (job) {
      case "small" -> new Plain(topic, 100);
      case "large" -> new Plain(topic, 1024);
      case "count" -> new RunningCount(topic, false);
      case "shuffle" -> new RunningCount(topic, true);
      case "window" -> new Windows(topic);
      default -> throw new IllegalArgumentException(job);
    };
  }

  /** It is idempotent, with acks=all, as by default. {@code tuning} says how it batches. */
  private String run(Run run, Map<String, String> tuning) throws Exception {
    Map<String, Object> settings = new HashMap<>(client);
    settings.putAll(tuning);
    workload.begin(run);
    sent += run.events;
    try (var producer =
        new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
      producer.partitionsFor(input);
      Thread sender = new Thread(() -> send(producer, run));
      sender.setUncaughtExceptionHandler((thread, cause) -> Commands.fail(cause));
      run.start();
      sender.start();
      long ended = receive();
      sender.join();
      return run.report(ended);
    }
  }

  private void send(KafkaProducer<byte[], byte[]> producer, Run run) {
    for (int position = 0; position < run.events; position++) {
      run.awaitTurn(position);
      producer.send(workload.event(position));
    }
    workload.ending().forEach(producer::send);
    producer.flush();
  }

  /** Returns when the last answer came. */
  private long receive() {
    long heardAt = System.nanoTime();
    while (!workload.isComplete()) {
      var answers = consumer.poll(POLL);
      long now = System.nanoTime();
      for (ConsumerRecord<byte[], byte[]> answer : answers) {
        accept(answer, now);
      }
      heardAt = answers.isEmpty() ? heardAt : now;
      if (now - heardAt > PATIENCE.toNanos()) {
        throw new IllegalStateException("events are lost: no answer has come for a minute");
      }
    }
    return heardAt;
  }

  private void accept(ConsumerRecord<byte[], byte[]> answer, long now) {
    workload.accept(answer.partition(), answer.value(), now);
  }
}
