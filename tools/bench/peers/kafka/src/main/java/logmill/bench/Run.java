package logmill.bench;

import java.util.Arrays;
import java.util.concurrent.locks.LockSupport;

/** One timed run: when each event is due, and how long each took. Times are in nanoseconds. */
final class Run {
  /** Without a rate, the clock is read for this many events at once. */
  private static final int BLOCK = 64;

  /** This share of a run is not timed, since its new producer is still connecting. */
  private static final int SETTLING_DIVISOR = 10;

  /** The number of the run's first event among all that its topic has had. */
  final long first;

  final int events;

  /** Events a second, or 0 for as fast as they are taken. */
  final long rate;

  private final long[] sentAt;
  private final long[] latencies;
  private int timed;
  private long started;

  Run(long first, int events, long rate) {
    this.first = first;
    this.events = events;
    this.rate = rate;
    sentAt = new long[events / BLOCK + 1];
    latencies = new long[events];
  }

  void start() {
    started = System.nanoTime();
  }

  /** The load is open loop: a late event is still timed from when it was due. */
  void awaitTurn(int position) {
    if (rate > 0) {
      for (long due = due(position), now; (now = System.nanoTime()) < due; ) {
        LockSupport.parkNanos(due - now);
      }
    } else if (position % BLOCK == 0) {
      sentAt[position / BLOCK] = System.nanoTime();
    }
  }

  private long due(int position) {
    return rate > 0 ? started + position * 1_000_000_000L / rate : sentAt[position / BLOCK];
  }

  /** A consumer has got, at {@code now}, what the event at {@code position} caused. */
  void arrived(int position, long now) {
    if (position >= events / SETTLING_DIVISOR) {
      latencies[timed++] = now - due(position);
    }
  }

  String report(long ended) {
    Arrays.sort(latencies, 0, timed);
    return "{\"seconds\":" + (ended - started) / 1e9 + ",\"p50\":" + millis(0.5)
        + ",\"p99\":" + millis(0.99) + ",\"worst\":" + millis(1) + "}";
  }

  private double millis(double quantile) {
    return latencies[Math.min(timed - 1, (int) (timed * quantile))] / 1e6;
  }
}
