package logmill.clients;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;

/** A member of a group that copies one topic to another in transactions. */
final class Copier extends Thread {
  static final String GROUP = "java-copiers";

  /** One transaction in this many is aborted. */
  static final int CYCLE = 3;

  volatile int commits;
  volatile boolean stopping;
  private final Topic input;
  private final Topic output;
  private final Consumer<String, String> consumer;
  private int attempts;

  Copier(String id, Topic input, Topic output) {
    super(id);
    this.input = input;
    this.output = output;
    var protocol = System.getenv("GROUP_PROTOCOL");
    var settings =
        "consumer".equals(protocol) || "mixed".equals(protocol) && id.endsWith("second")
            ? Map.of("group.id", GROUP, "group.protocol", "consumer")
            : Map.of(
                "group.id", GROUP, "partition.assignment.strategy", RangeAssignor.class.getName());
    consumer = input.cluster().consumer(settings);
  }

  @Override
  public void run() {
    consumer.subscribe(List.of(input.name()));
    while (!stopping) {
      // A new producer settles whatever its predecessor left open or in doubt.
      Producer<String, String> producer = input.cluster().transactionalProducer(getName());
      try {
        rewind();
        while (!stopping) {
          var records = consumer.poll(Duration.ofMillis(100));
          if (!records.isEmpty()) {
            copy(producer, records);
          }
        }
      } catch (KafkaException failure) {
        System.err.println(getName() + " starts again after " + failure);
      } finally {
        producer.close(Duration.ZERO);
      }
    }
    consumer.close();
  }

  private void copy(Producer<String, String> producer, ConsumerRecords<String, String> records) {
    producer.beginTransaction();
    for (var record : records) {
      producer.send(new ProducerRecord<>(output.name(), record.partition(), null, record.value()));
    }
    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
    if (attempts++ % CYCLE == 0) {
      // Without the flush, the records to be aborted might never reach the log.
      producer.flush();
      producer.abortTransaction();
      rewind();
    } else {
      producer.commitTransaction();
      commits++;
    }
  }

  /** Asks the broker where to go on, so that offsets which survived an abort would lose records. */
  private void rewind() {
    var committed = consumer.committed(consumer.assignment());
    for (var partition : consumer.assignment()) {
      var offset = committed.get(partition);
      consumer.seek(partition, offset == null ? 0 : offset.offset());
    }
  }
}
