package logmill.clients;

import static logmill.clients.Program.await;
import static logmill.clients.Program.check;
import static logmill.clients.Program.expect;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.IsolationLevel;

/** Two members copy a topic exactly once, across a rebalance and the driver's fault. */
final class Pipeline {
  private Pipeline() {}

  static void run(Cluster cluster) throws Exception {
    Topic input = cluster.create("java-input", 4);
    Topic output = cluster.create("java-output", 4);
    Feeder feeder = new Feeder(input);
    feeder.start();
    List<Copier> copiers =
        List.of(new Copier("java-first", input, output), new Copier("java-second", input, output));
    for (Copier copier : copiers) {
      copier.start();
      awaitCommits(copier);
    }
    Program.midway();
    for (Copier copier : copiers) {
      awaitCommits(copier);
    }
    int total = feeder.finish();
    output.awaitCommitted(total);
    for (Copier copier : copiers) {
      copier.stopping = true;
      await(copier.getName() + " to stop", () -> !copier.isAlive());
    }
    output.seal();
    verifyRecords(output, total);
    verifyOffsets(input, total);
  }

  private static void awaitCommits(Copier copier) throws Exception {
    int wanted = copier.commits + Copier.CYCLE;
    await("commits by " + copier.getName(), () -> copier.commits >= wanted);
  }

  private static void verifyRecords(Topic output, int total) throws Exception {
    var records = output.read(IsolationLevel.READ_COMMITTED);
    int[] seen = new int[output.size()];
    for (var record : records) {
      int next = seen[record.partition()]++ * output.size() + record.partition();
      String place = "partition " + record.partition() + ", offset " + record.offset();
      expect("the copy at " + place, Integer.toString(next), record.value());
    }
    expect("the number of copies", total, records.size());
    int all = output.read(IsolationLevel.READ_UNCOMMITTED).size();
    check(all > total, "read_uncommitted shows no aborted records");
  }

  private static void verifyOffsets(Topic input, int total) {
    try (var consumer = input.cluster().consumer(Map.of("group.id", Copier.GROUP))) {
      var committed = consumer.committed(Set.copyOf(input.partitions()));
      for (var partition : input.partitions()) {
        var offset = committed.get(partition);
        long wanted = total / input.size();
        expect("the offset of " + partition, wanted, offset == null ? null : offset.offset());
      }
    }
  }
}
