package logmill.bench;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A count, a sum and a maximum for each user and minute. A row is timed from its window's end. */
final class Windows implements Workload {
  /** At a steady rate, event time runs so fast that this many windows end each second. */
  private static final int WINDOWS_PER_SECOND = 2;

  /** The user of the events that only close the last window. */
  private static final int NOBODY = Events.USERS;

  private final String topic;
  private long start = Events.START;
  private long perWindow;

  /** By window and user. */
  private Totals[][] expected = {};

  private long[][] counted;
  private Run run;
  private int seen;

  Windows(String topic) {
    this.topic = topic;
  }

  @Override
  public void begin(Run next) {
    run = next;
    seen = 0;
    start += (expected.length + 2) * Events.MINUTE;
    perWindow = run.rate > 0 ? Math.max(1, run.rate / WINDOWS_PER_SECOND) : Events.MINUTE;
    int windows = (int) ((run.events + perWindow - 1) / perWindow);
    expected = new Totals[windows][Events.USERS];
    counted = new long[windows][Events.USERS];
    for (int position = 0; position < run.events; position++) {
      Totals[] users = expected[(int) (position / perWindow)];
      int user = Events.user(run.first + position);
      users[user] = users[user] == null ? new Totals() : users[user];
      users[user].add(Events.amount(run.first + position));
    }
  }

  @Override
  public ProducerRecord<byte[], byte[]> event(int position) {
    long id = run.first + position;
    long at = start + position * Events.MINUTE / perWindow;
    return new ProducerRecord<>(topic, Events.userKey(id), Events.json(id, Events.user(id), at));
  }

  @Override
  public List<ProducerRecord<byte[], byte[]>> ending() {
    byte[] json = Events.json(0, NOBODY, start + (expected.length + 1) * Events.MINUTE);
    byte[] key = ("user-" + NOBODY).getBytes(US_ASCII);
    return IntStream.range(0, PARTITIONS)
        .mapToObj(partition -> new ProducerRecord<>(topic, partition, key, json))
        .toList();
  }

  @Override
  public void accept(int partition, byte[] row, long now) {
    long[] numbers = Events.numbers(row, 5);
    int user = (int) numbers[0];
    long window = Math.floorDiv(numbers[1] - start, Events.MINUTE);
    if (user == NOBODY) {
      return;
    }
    Totals right = window >= 0 && window < expected.length ? expected[(int) window][user] : null;
    if (right == null || numbers[2] <= counted[(int) window][user] || numbers[2] > right.count) {
      throw Events.wrong(row);
    }
    counted[(int) window][user] = numbers[2];
    if (numbers[2] == right.count) {
      if (numbers[3] != right.total || numbers[4] != right.most) {
        throw Events.wrong(row);
      }
      seen += (int) right.count;
      run.arrived((int) Math.min((window + 1) * perWindow, run.events) - 1, now);
    }
  }

  @Override
  public boolean isComplete() {
    return seen == run.events;
  }
}
