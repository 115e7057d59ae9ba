package logmill.bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.streams.KafkaStreams;

/**
 * Runs one measurement for each line of stdin, all in one JVM, so that it stays warm. A line's
 * words are separated by tabs. The answer is a line of nanoseconds, and the rows go to a file.
 */
public final class Peer {
  private static final Duration POLL = Duration.ofSeconds(1);

  private final Broker broker;
  private final Path rowsFile;
  private int runs;

  private Peer(Broker broker, Path rowsFile) {
    this.broker = broker;
    this.rowsFile = rowsFile;
  }

  /** Takes the broker's address, a folder for state, the number of partitions, the rows' file. */
  public static void main(String[] args) throws Exception {
    Peer peer = new Peer(new Broker(args[0], args[1], Integer.parseInt(args[2])), Path.of(args[3]));
    BufferedReader commands =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = commands.readLine(); line != null; line = commands.readLine()) {
      List<String> words = List.of(line.split("\t"));
      System.out.println(peer.run(words.get(0), words.subList(1, words.size())));
    }
  }

  private List<Long> run(String command, List<String> args) throws Exception {
    return switch (command) {
      case "load" -> load(args.get(0), Path.of(args.get(1)));
      case "backfill" ->
          backfill(args.get(0), Long.parseLong(args.get(1)), args.subList(2, args.size()));
      case "latency" ->
          latency(Path.of(args.get(0)), Long.parseLong(args.get(1)), args.subList(2, args.size()));
      default -> throw new IllegalArgumentException(command);
    };
  }

  private static ProducerRecord<String, String> record(String topic, String line) {
    int tab = line.indexOf('\t');
    return new ProducerRecord<>(topic, line.substring(0, tab), line.substring(tab + 1));
  }

  private List<Long> load(String topic, Path events) throws Exception {
    broker.createTopic(topic);
    try (KafkaProducer<String, String> producer = broker.producer(20);
        Stream<String> lines = Files.lines(events)) {
      lines.forEach(line -> producer.send(record(topic, line)));
    }
    return List.of();
  }

  /** The time until the latest results account for every event. */
  private List<Long> backfill(String input, long events, List<String> tuning) throws Exception {
    String name = "run" + ++runs;
    broker.createTopic(name);
    Map<String, String> rows = new HashMap<>();
    try (KafkaConsumer<String, String> consumer = broker.committedReader(name)) {
      final KafkaStreams streams = broker.start(name, Jobs.windowed(input, name), tuning);
      long started = System.nanoTime();
      for (long counted = 0; counted < events; ) {
        for (ConsumerRecord<String, String> result : consumer.poll(POLL)) {
          String before = rows.put(result.key(), result.value());
          counted += Jobs.count(result.value()) - (before == null ? 0 : Jobs.count(before));
        }
      }
      long elapsed = System.nanoTime() - started;
      streams.close();
      Files.write(rowsFile, rows.values());
      return List.of(elapsed);
    }
  }

  /** For each event, the time from when it was due to be sent until a result includes it. */
  private List<Long> latency(Path events, long interval, List<String> tuning) throws Exception {
    String name = "run" + ++runs;
    String input = name + "-events";
    broker.createTopic(name);
    broker.createTopic(input);
    List<ProducerRecord<String, String>> records = new ArrayList<>();
    Map<String, List<Integer>> positions = new HashMap<>();
    for (String line : Files.readAllLines(events)) {
      ProducerRecord<String, String> record = record(input, line);
      positions.computeIfAbsent(record.key(), user -> new ArrayList<>()).add(records.size());
      records.add(record);
    }

    Long[] latencies = new Long[records.size()];
    Map<String, String> rows = new HashMap<>();
    try (KafkaProducer<String, String> producer = broker.producer(0);
        KafkaConsumer<String, String> consumer = broker.committedReader(name)) {
      final KafkaStreams streams = broker.start(name, Jobs.running(input, name), tuning);
      long started = System.nanoTime();
      new Thread(() -> send(producer, records, started, interval)).start();
      for (int seen = 0; seen < records.size(); ) {
        for (ConsumerRecord<String, String> result : consumer.poll(POLL)) {
          long now = System.nanoTime();
          String before = rows.put(result.key(), result.value());
          int from = before == null ? 0 : (int) Jobs.count(before);
          int to = (int) Jobs.count(result.value());
          for (int position : positions.get(result.key()).subList(from, to)) {
            latencies[position] = now - started - position * interval;
            seen++;
          }
        }
      }
      streams.close();
    }
    Files.write(rowsFile, rows.values());
    return List.of(latencies);
  }

  private static void send(
      KafkaProducer<String, String> producer,
      List<ProducerRecord<String, String>> records,
      long started,
      long interval) {
    for (int position = 0; position < records.size(); position++) {
      long due = started + position * interval;
      while (System.nanoTime() < due) {
        LockSupport.parkNanos(due - System.nanoTime());
      }
      producer.send(records.get(position));
    }
  }
}
