package logmill.clients;

import static logmill.clients.Jdbc.ACCOUNTS;
import static logmill.clients.Jdbc.CITIES;
import static logmill.clients.Jdbc.execute;
import static logmill.clients.Jdbc.query;
import static logmill.clients.Program.expect;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** The program for PostgreSQL's JDBC driver. */
public final class Pgjdbc {
  private static final String ALL = "SELECT * FROM " + ACCOUNTS + " ORDER BY id";
  private static final String INSERT = "INSERT INTO " + ACCOUNTS + " VALUES (?, ?, ?, ?)";

  private Pgjdbc() {}

  /** The only argument is the servers' addresses. */
  public static void main(String[] arguments) throws Exception {
    Program.exitOnAnyFailure();
    Connection first = Jdbc.connect(arguments[0]);
    for (String statement : System.getenv("SCHEMA").split(";")) {
      execute(first, statement);
    }
    try (Connection connection = new JdbcTraffic(arguments[0], first).crossFault()) {
      JdbcMetadata.check(connection);
      JdbcTypes.check(connection);
      List<String> rows = insertBatch(connection);
      checkLookUps(connection, rows);
      checkErrors(connection);
      checkTransactions(connection, rows);
      checkChanges(connection);
    }
  }

  private static List<String> insertBatch(Connection connection) throws SQLException {
    List<String> rows = new ArrayList<>();
    try (PreparedStatement statement = connection.prepareStatement(INSERT)) {
      for (int key = 1; key <= 30; key++) {
        String city = Arrays.asList("Oslo", "Lima", null).get(key % 3);
        Jdbc.bind(statement, (long) key, "owner " + key, city, key * 10).addBatch();
        rows.add("%d|owner %d|%s|%d".formatted(key, key, city, key * 10));
      }
      List<Integer> counts = Arrays.stream(statement.executeBatch()).boxed().toList();
      expect("the batch's counts", Collections.nCopies(rows.size(), 1), counts);
    }
    return rows;
  }

  private static void checkLookUps(Connection connection, List<String> rows) throws SQLException {
    String lookUp = "SELECT * FROM " + ACCOUNTS + " WHERE id = ?";
    for (int key = 1; key <= 8; key++) {
      expect("a look-up", rows.subList(key - 1, key), query(connection, lookUp, key));
    }
    expect("a missing key", List.of(), query(connection, lookUp, 1L << 40));
    String some = "SELECT id FROM " + ACCOUNTS + " WHERE ";
    long[] keys = {9, 2, 77};
    expect("a list", List.of("2", "9"), query(connection, some + "id = ANY(?) ORDER BY id", keys));
    String range = some + "id < ? ORDER BY id DESC LIMIT ?";
    expect("a range", List.of("19", "18"), query(connection, range, 20, 2));
    String inCity = some + "city = ? ORDER BY id LIMIT 3";
    expect("an indexed column", List.of("1", "4", "7"), query(connection, inCity, "Lima"));
  }

  private static String failureOf(Connection connection, String sql, Object... values) {
    try {
      execute(connection, sql, values);
      return "no failure";
    } catch (SQLException failure) {
      return failure.getSQLState();
    }
  }

  private static void checkErrors(Connection connection) {
    expect("bad syntax", "42601", failureOf(connection, "SELEC 1"));
    expect("a missing table", "42P01", failureOf(connection, "SELECT * FROM missing"));
    expect("a missing column", "42703", failureOf(connection, "SELECT missing FROM " + ACCOUNTS));
    expect("a missing value", "23502", failureOf(connection, INSERT, 99, null, "Oslo", 0));
  }

  private static void checkTransactions(Connection connection, List<String> rows)
      throws SQLException {
    connection.setAutoCommit(false);
    expect("rows deleted", 28, execute(connection, "DELETE FROM " + ACCOUNTS + " WHERE id > ?", 2));
    Savepoint savepoint = connection.setSavepoint();
    execute(connection, "TRUNCATE " + ACCOUNTS);
    connection.rollback(savepoint);
    expect("the transaction's own rows", rows.subList(0, 2), query(connection, ALL));
    connection.rollback();

    // The driver fetches in pieces only inside a transaction.
    connection.setReadOnly(true);
    try (Statement statement = connection.createStatement()) {
      statement.setFetchSize(7);
      expect("the rows in pieces", rows, Jdbc.lines(statement.executeQuery(ALL)));
      statement.setMaxRows(10);
      expect("the first rows", rows.subList(0, 10), Jdbc.lines(statement.executeQuery(ALL)));
    }
    expect("a read-only write", "25006", failureOf(connection, INSERT, 99, "new", "Oslo", 0));
    connection.rollback();
    connection.setReadOnly(false);
    connection.setAutoCommit(true);
  }

  private static void checkChanges(Connection connection) throws SQLException {
    String update = "UPDATE " + ACCOUNTS + " SET balance = balance + ? WHERE city = ?";
    expect("rows updated", 10, execute(connection, update, 5, "Oslo"));
    expect("rows updated", 0, execute(connection, update, 5, "Rome"));
    expect("rows deleted", 24, execute(connection, "DELETE FROM " + ACCOUNTS + " WHERE id > ?", 6));
    boolean isLogmill = System.getenv("PGDATABASE").equals("logmill");
    execute(connection, (isLogmill ? "WAIT " : "REFRESH MATERIALIZED VIEW ") + CITIES);
    List<String> view = query(connection, "SELECT * FROM " + CITIES + " ORDER BY city");
    expect("the view", List.of("Lima|2|50", "Oslo|2|100", "null|2|70"), view);
  }
}
