package logmill.bench;

import java.util.List;
import org.apache.kafka.clients.producer.ProducerRecord;

/** What is sent, and the only answers that are right. A wrong or repeated one throws. */
interface Workload {
  int PARTITIONS = 4;

  /** Works out the run's answers, before its clock starts. */
  void begin(Run run);

  ProducerRecord<byte[], byte[]> event(int position);

  /** What follows the run's last event. */
  default List<ProducerRecord<byte[], byte[]>> ending() {
    return List.of();
  }

  void accept(int partition, byte[] answer, long now);

  /** Whether the answers so far account for every event. */
  boolean isComplete();
}
