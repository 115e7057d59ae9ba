package logmill.bench;

import java.util.Arrays;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A count and a sum for each user. An event is timed until a result's count includes it. */
final class RunningCount implements Workload {
  private final String topic;

  /** If so the records are keyed by page, and a user's events may overtake each other. */
  private final boolean isShuffled;

  private final long[] counts = new long[Events.USERS];
  private final long[] totals = new long[Events.USERS];

  /** For each user, the position of the first event that no result has included, or -1. */
  private final int[] awaited = new int[Events.USERS];

  /** For each event, the position of its user's next, or -1. */
  private int[] following;

  private Run run;
  private int seen;

  RunningCount(String topic, boolean isShuffled) {
    this.topic = topic;
    this.isShuffled = isShuffled;
  }

  @Override
  public void begin(Run next) {
    run = next;
    seen = 0;
    following = new int[run.events];
    Arrays.fill(awaited, -1);
    for (int position = run.events - 1; position >= 0; position--) {
      int user = Events.user(run.first + position);
      following[position] = awaited[user];
      awaited[user] = position;
    }
  }

  @Override
  public ProducerRecord<byte[], byte[]> event(int position) {
    long id = run.first + position;
    byte[] key = isShuffled ? Events.pageKey(id) : Events.userKey(id);
    return new ProducerRecord<>(topic, key, Events.json(id, Events.user(id), Events.START + id));
  }

  @Override
  public void accept(int partition, byte[] row, long now) {
    long[] numbers = Events.numbers(row, 3);
    int user = (int) numbers[0];
    if (numbers[1] <= counts[user]) {
      throw Events.wrong(row);
    }
    for (; counts[user] < numbers[1]; counts[user]++, seen++) {
      int position = awaited[user];
      if (position < 0) {
        throw Events.wrong(row);
      }
      awaited[user] = following[position];
      totals[user] += Events.amount(run.first + position);
      run.arrived(position, now);
    }
    if ((!isShuffled || awaited[user] < 0) && numbers[2] != totals[user]) {
      throw Events.wrong(row);
    }
  }

  @Override
  public boolean isComplete() {
    return seen == run.events;
  }
}
