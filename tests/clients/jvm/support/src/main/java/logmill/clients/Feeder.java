package logmill.clients;

import static logmill.clients.Program.await;

import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Writes 0, 1, 2 and so on to a topic's partitions in turn, with an idempotent producer. */
final class Feeder extends Thread {
  private static final long PACE_NANOS = 5_000_000;

  private final Topic topic;
  private volatile int sent;
  private volatile int limit = Integer.MAX_VALUE;

  Feeder(Topic topic) {
    this.topic = topic;
  }

  @Override
  public void run() {
    try (var producer = topic.cluster().producer(Map.of("enable.idempotence", true))) {
      for (; sent < limit; sent++) {
        producer.send(
            new ProducerRecord<>(topic.name(), sent % topic.size(), null, Integer.toString(sent)),
            (metadata, failure) -> {
              if (failure != null) {
                getUncaughtExceptionHandler().uncaughtException(this, failure);
              }
            });
        LockSupport.parkNanos(PACE_NANOS);
      }
    }
  }

  /** Feeds a little more, and returns the total, which is a multiple of the partition count. */
  int finish() throws Exception {
    limit = (sent / topic.size() + 25) * topic.size();
    await("the feeder's acknowledgements", () -> !isAlive());
    return sent;
  }
}
