package logmill.bench;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.SplittableRandom;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Records with no job between. Each must come back once, whole, and in its partition's order. */
final class Plain implements Workload {
  private final String topic;
  private final byte[] filling;
  private final long[] lastSeen = new long[PARTITIONS];
  private Run run;
  private int seen;

  Plain(String topic, int bytes) {
    this.topic = topic;
    filling = new byte[bytes];
    new SplittableRandom(1).nextBytes(filling);
    Arrays.fill(lastSeen, -1);
  }

  @Override
  public void begin(Run next) {
    run = next;
    seen = 0;
  }

  /** Records go where the events of the jobs do. */
  private static int partition(long id) {
    return Events.user(id) % PARTITIONS;
  }

  @Override
  public ProducerRecord<byte[], byte[]> event(int position) {
    long id = run.first + position;
    byte[] value = ByteBuffer.wrap(filling.clone()).putLong(id).array();
    return new ProducerRecord<>(topic, partition(id), null, value);
  }

  @Override
  public void accept(int partition, byte[] value, long now) {
    long id = ByteBuffer.wrap(value).getLong();
    boolean isNext = id > lastSeen[partition] && id >= run.first && id < run.first + run.events;
    boolean isWhole =
        Arrays.equals(value, Long.BYTES, value.length, filling, Long.BYTES, filling.length);
    if (!isNext || !isWhole || partition != partition(id)) {
      throw new IllegalStateException("record " + id + " is repeated, misplaced or changed");
    }
    lastSeen[partition] = id;
    seen++;
    run.arrived((int) (id - run.first), now);
  }

  @Override
  public boolean isComplete() {
    return seen == run.events;
  }
}
