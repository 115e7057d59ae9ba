package logmill.clients;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;

/** The program's tables, and short ways to run a statement. */
final class Jdbc {
  static final String PREFIX = System.getenv("TABLE_PREFIX");
  static final String COUNTERS = PREFIX + "counters";
  static final String ACCOUNTS = PREFIX + "accounts";
  static final String CITIES = PREFIX + "cities";
  static final String SCALARS = PREFIX + "scalars";
  static final String ARRAYS = PREFIX + "arrays";

  private Jdbc() {}

  /** The driver tries the addresses in order. */
  static Connection connect(String addresses) throws SQLException {
    String url = "jdbc:postgresql://" + addresses + "/" + System.getenv("PGDATABASE");
    return DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"));
  }

  static PreparedStatement bind(PreparedStatement statement, Object... values) throws SQLException {
    for (int at = 0; at < values.length; at++) {
      statement.setObject(at + 1, values[at]);
    }
    return statement;
  }

  /** Returns how many rows the statement has changed. */
  static int execute(Connection connection, String sql, Object... values) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      bind(statement, values).execute();
      return statement.getUpdateCount();
    }
  }

  static List<String> query(Connection connection, String sql, Object... values)
      throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      return lines(bind(statement, values).executeQuery());
    }
  }

  /** Returns each row as the named columns, or else all of them, with a bar between them. */
  static List<String> lines(ResultSet rows, String... columns) throws SQLException {
    List<String> lines = new ArrayList<>();
    try (rows) {
      int count = columns.length > 0 ? columns.length : rows.getMetaData().getColumnCount();
      while (rows.next()) {
        List<String> cells = new ArrayList<>();
        for (int at = 0; at < count; at++) {
          cells.add(rows.getString(columns.length > 0 ? rows.findColumn(columns[at]) : at + 1));
        }
        lines.add(String.join("|", cells));
      }
    }
    return lines;
  }
}
