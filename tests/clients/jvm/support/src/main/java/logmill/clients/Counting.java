package logmill.clients;

import static logmill.clients.Program.expect;

import java.util.HashMap;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.common.IsolationLevel;

/** Checks a stream processor that writes a key's running count for each record it reads. */
final class Counting {
  /** Starts the processor, and returns a way to stop it. */
  interface Job {
    AutoCloseable start(Cluster cluster, Topic input, Topic output) throws Exception;
  }

  private Counting() {}

  /** Seven keys over four partitions, so that every key needs records from every partition. */
  static String keyOf(String number) {
    return "key-" + Integer.parseInt(number) % 7;
  }

  static void run(String name, String bootstrap, Job job) throws Exception {
    Program.exitOnAnyFailure();
    Cluster cluster = new Cluster(bootstrap);
    Topic input = cluster.create(name + "-input", 4);
    Topic output = cluster.create(name + "-counts", 2);
    Feeder feeder = new Feeder(input);
    feeder.start();
    final AutoCloseable running = job.start(cluster, input, output);
    output.awaitCommitted(50);
    Program.midway();
    int total = feeder.finish();
    output.awaitCommitted(total);
    running.close();
    output.seal();
    verify(output, total);
    Program.exitAsPassed();
  }

  private static void verify(Topic output, int total) throws Exception {
    Map<String, Long> counts = new HashMap<>();
    for (var record : output.read(IsolationLevel.READ_COMMITTED)) {
      long next = counts.merge(record.key(), 1L, Long::sum);
      expect("the running count of " + record.key(), next, Long.parseLong(record.value()));
    }
    Map<String, Long> wanted =
        IntStream.range(0, total)
            .mapToObj(Integer::toString)
            .collect(Collectors.groupingBy(Counting::keyOf, Collectors.counting()));
    expect("the final counts", wanted, counts);
  }
}
