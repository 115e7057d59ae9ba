package logmill.clients;

import static logmill.clients.Program.check;
import static logmill.clients.Program.expect;
import static org.apache.kafka.clients.admin.TransactionState.ONGOING;

import java.util.List;
import java.util.OptionalLong;
import java.util.Set;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.TransactionListing;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;

/** An open transaction shows in the admin API, and a successor with the same id fences it. */
final class Fencing {
  private static final String ID = "java-fenced";

  private Fencing() {}

  static void run(Cluster cluster) throws Exception {
    Topic topic = cluster.create(ID, 1);
    try (var old = cluster.transactionalProducer(ID)) {
      old.beginTransaction();
      old.send(new ProducerRecord<>(topic.name(), "old")).get();
      describe(cluster.admin, topic.partition(0));
      try (var successor = cluster.transactionalProducer(ID)) {
        successor.beginTransaction();
        successor.send(new ProducerRecord<>(topic.name(), "new"));
        successor.commitTransaction();
      }
      try {
        old.commitTransaction();
        throw new AssertionError("a fenced producer committed");
      } catch (ProducerFencedException | InvalidProducerEpochException expected) {
        topic.seal();
      }
    }
    var values = topic.read(IsolationLevel.READ_COMMITTED).stream().map(ConsumerRecord::value);
    expect("the records after fencing", List.of("new"), values.toList());
  }

  private static void describe(Admin admin, TopicPartition partition) throws Exception {
    var open = admin.describeTransactions(List.of(ID)).description(ID).get();
    expect("the transaction's state", ONGOING, open.state());
    expect("the transaction's partitions", Set.of(partition), open.topicPartitions());
    expect("the transaction's timeout", 60_000L, open.transactionTimeoutMs());

    var listed = admin.listTransactions().all().get();
    var wanted = new TransactionListing(ID, open.producerId(), ONGOING);
    check(listed.contains(wanted), wanted + " is not among " + listed);

    var producers = admin.describeProducers(List.of(partition)).partitionResult(partition).get();
    expect("the number of producers", 1, producers.activeProducers().size());
    ProducerState producer = producers.activeProducers().get(0);
    expect("the producer's id", open.producerId(), producer.producerId());
    expect("the producer's epoch", open.producerEpoch(), producer.producerEpoch());
    expect("the first open offset", OptionalLong.of(0), producer.currentTransactionStartOffset());
  }
}
