package logmill.clients;

import static logmill.clients.Program.await;
import static logmill.clients.Program.expect;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.TopicPartition;

/** A static member that restarts gets its partitions back, and the group does not rebalance. */
final class StaticMembers {
  private record Share(int generation, Set<TopicPartition> partitions) {}

  private StaticMembers() {}

  static void run(Cluster cluster) throws Exception {
    Topic topic = cluster.create("java-static", 4);
    var members = new ArrayList<>(List.of(join(topic, 0), join(topic, 1)));
    List<Share> before = settle(members);
    // Both in turn, because a leader's return takes another path than a follower's.
    for (int index = 0; index < members.size(); index++) {
      members.get(index).close();
      members.set(index, join(topic, index));
      expect("the group after a static member's restart", before, settle(members));
    }
    members.forEach(Consumer::close);
  }

  private static Consumer<String, String> join(Topic topic, int index) {
    var settings =
        Map.of(
            "group.id", topic.name(),
            "group.instance.id", topic.name() + index,
            "session.timeout.ms", "30000");
    Consumer<String, String> member = topic.cluster().consumer(settings);
    member.subscribe(List.of(topic.name()));
    return member;
  }

  private static List<Share> settle(List<Consumer<String, String>> members) throws Exception {
    await(
        "two partitions for each static member",
        () -> {
          members.forEach(member -> member.poll(Duration.ofMillis(10)));
          return members.stream().allMatch(member -> member.assignment().size() == 2);
        });
    return members.stream()
        .map(member -> new Share(member.groupMetadata().generationId(), member.assignment()))
        .toList();
  }
}
