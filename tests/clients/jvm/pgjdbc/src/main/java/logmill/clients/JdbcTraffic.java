package logmill.clients;

import static logmill.clients.Jdbc.COUNTERS;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Set;
import java.util.concurrent.FutureTask;

/** Increments counters, and checks that each write took effect as often as it was told. */
final class JdbcTraffic {
  private static final int COUNTER_COUNT = 7;
  private static final int STEPS_AROUND_FAULT = 7;
  private static final String OUTCOME_UNKNOWN = "40003";

  /** After these, nothing was stored. */
  private static final Set<String> REFUSED = Set.of("40001", "57P03");

  private final String addresses;
  private Connection connection;
  private int steps;

  // The bounds of each counter. A write whose outcome is unknown raises only the upper one.
  private final long[] least = new long[COUNTER_COUNT];
  private final long[] most = new long[COUNTER_COUNT];

  JdbcTraffic(String addresses, Connection connection) {
    this.addresses = addresses;
    this.connection = connection;
  }

  /** Keeps traffic going until stdin gives a line. Returns a connection that works afterwards. */
  Connection crossFault() throws Exception {
    take(STEPS_AROUND_FAULT);
    FutureTask<Boolean> fault =
        new FutureTask<>(
            () -> {
              Program.midway();
              return true;
            });
    new Thread(fault).start();
    while (!fault.isDone()) {
      take(1);
    }
    take(STEPS_AROUND_FAULT);
    connection.setAutoCommit(true);
    return connection;
  }

  private void take(int count) throws Exception {
    for (int end = steps + count; steps < end; steps++) {
      Program.await("a write and a read", () -> attempt(steps % COUNTER_COUNT, steps % 3 == 2));
    }
  }

  private boolean attempt(int key, boolean isTransaction) throws SQLException {
    try {
      if (connection.isClosed()) {
        connection = Jdbc.connect(addresses);
      }
      write(key, isTransaction);
      connection.setAutoCommit(true);
      String lookUp = "SELECT n FROM " + COUNTERS + " WHERE id = ?";
      long found = Long.parseLong(Jdbc.query(connection, lookUp, key).get(0));
      Program.check(
          least[key] <= found && found <= most[key],
          "counter %d is %d, and not from %d to %d".formatted(key, found, least[key], most[key]));
      return true;
    } catch (SQLException failure) {
      String state = String.valueOf(failure.getSQLState());
      if (!REFUSED.contains(state) && !state.equals(OUTCOME_UNKNOWN) && !connection.isClosed()) {
        throw failure;
      }
      System.err.println("trying again after " + state + ": " + failure);
      return false;
    }
  }

  private void write(int key, boolean isTransaction) throws SQLException {
    String increment = "UPDATE " + COUNTERS + " SET n = n + 1";
    connection.setAutoCommit(!isTransaction);
    try {
      if (isTransaction) {
        Jdbc.execute(connection, increment);
        connection.commit();
      } else {
        Jdbc.execute(connection, increment + " WHERE id = ?", key);
      }
    } catch (SQLException failure) {
      if (!REFUSED.contains(String.valueOf(failure.getSQLState()))) {
        raise(most, key, isTransaction);
      }
      if (isTransaction && !connection.isClosed()) {
        connection.rollback();
      }
      throw failure;
    }
    raise(least, key, isTransaction);
    raise(most, key, isTransaction);
  }

  private static void raise(long[] bounds, int key, boolean raisesAll) {
    for (int each = 0; each < COUNTER_COUNT; each++) {
      bounds[each] += raisesAll || each == key ? 1 : 0;
    }
  }
}
