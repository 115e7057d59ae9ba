package logmill.clients;

import static logmill.clients.Jdbc.ARRAYS;
import static logmill.clients.Jdbc.SCALARS;
import static logmill.clients.Program.expect;

import java.math.BigDecimal;
import java.sql.Array;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.UUID;
import org.postgresql.util.PGInterval;
import org.postgresql.util.PGobject;

/** Values of every type, and their round trips as parameters and as results. */
final class JdbcTypes {
  /** The driver reads text for five runs of a statement, and binary after that. */
  private static final int READS = 7;

  /** The last of these rows is all NULL. */
  private static final int SCALAR_ROWS = 6;

  /** The columns from {@code tiny} on have no arrays. */
  private static final int ARRAY_COLUMNS = 15;

  /** The first sample is the value that the schema's INSERT gives. */
  private record Column(String type, Object... samples) {
    Object sample(int row) {
      return row < samples.length ? samples[row] : null;
    }

    /** Returns the samples and a NULL, in an array of their own class. */
    Object[] all() {
      Object all = java.lang.reflect.Array.newInstance(samples[0].getClass(), samples.length + 1);
      System.arraycopy(samples, 0, all, 0, samples.length);
      return (Object[]) all;
    }

    /** Returns a value's text, in which NaN equals itself and an offset from UTC does not count. */
    String describe(Object value) {
      if (value instanceof OffsetDateTime time) {
        return time.toInstant().toString();
      } else if (value instanceof BigDecimal number) {
        return number.stripTrailingZeros().toPlainString();
      } else if (value instanceof byte[] bytes) {
        return HexFormat.of().formatHex(bytes);
      }
      return value == null ? null : value.toString();
    }

    String read(ResultSet row, int place) throws SQLException {
      Class<?> kind = samples[0].getClass();
      boolean isDefault = kind == PGobject.class || kind == byte[].class;
      return describe(isDefault ? row.getObject(place) : row.getObject(place, kind));
    }
  }

  private JdbcTypes() {}

  private static PGobject json(String text) throws SQLException {
    PGobject json = new PGobject();
    json.setType("json");
    json.setValue(text);
    return json;
  }

  private static List<Column> columns() throws SQLException {
    return List.of(
        new Column("bool", true, false),
        new Column("int2", (short) 12, Short.MIN_VALUE, Short.MAX_VALUE),
        new Column("int4", 123456, Integer.MIN_VALUE, Integer.MAX_VALUE),
        new Column("int8", 1234567890123L, Long.MIN_VALUE, Long.MAX_VALUE),
        new Column("float4", 1.5f, Float.MIN_VALUE, Float.MAX_VALUE, -0.0f, Float.NaN),
        new Column("float8", 0.1, Double.MIN_VALUE, Double.MAX_VALUE, -1 / 0.0, Double.NaN),
        new Column(
            "numeric",
            new BigDecimal("12345.6789"),
            new BigDecimal("-9999999999999999999999999999.9999999999"),
            new BigDecimal("1e27"),
            new BigDecimal("1e-10"),
            BigDecimal.ZERO),
        new Column("text", "héllo", "", "NULL", "'a' \"b\" \\N {c,d} ?;", " tab\tline\r\nend 🦀"),
        new Column("bytea", new byte[] {0, -1, 16}, new byte[0]),
        new Column("json", json("{\"a\":[1,\"b\"]}"), json("{}"), json("\"é\\\"\"")),
        new Column(
            "uuid", UUID.fromString("123e4567-e89b-12d3-a456-426614174000"), new UUID(-1, -1)),
        new Column(
            "date", LocalDate.of(2024, 2, 29), LocalDate.of(1, 1, 1), LocalDate.of(9999, 12, 31)),
        new Column(
            "time",
            LocalTime.parse("12:34:56.789012"),
            LocalTime.MIDNIGHT,
            LocalTime.parse("23:59:59.999999")),
        new Column(
            "timestamptz",
            OffsetDateTime.parse("2024-02-29T12:34:56.789012Z"),
            OffsetDateTime.parse("0001-01-01T00:00:00Z"),
            OffsetDateTime.parse("9999-12-31T23:59:59.999999Z"),
            OffsetDateTime.parse("1969-12-31T23:59:59.999999+05:30")),
        new Column(
            "interval",
            new PGInterval(0, 0, 3, 4, 5, 6.789012),
            new PGInterval(0, 0, 0, 0, 0, 0),
            new PGInterval(1, 2, -3, 100, 0, 0)),
        new Column("int2", (short) 7, (short) -128, (short) 127),
        new Column("json", json("{\"a\":1}"), json("{}")),
        new Column("json", json("{\"name\":\"Ann\",\"age\":30}")),
        new Column("json", json("[[1,2],[3]]"), json("[]")));
  }

  static void check(Connection connection) throws SQLException {
    List<Column> columns = columns();
    expectRow(connection, SCALARS, 0, columns, columns.stream().map(it -> it.sample(0)).toList());
    for (int at = 0; at < SCALAR_ROWS; at++) {
      final int row = at;
      List<Object> values = columns.stream().map(it -> it.sample(row)).toList();
      insert(connection, SCALARS, at + 1, values);
      expectRow(connection, SCALARS, at + 1, columns, values);
    }
    for (int key = 1; key <= 3; key++) {
      List<Object> wanted = new ArrayList<>();
      List<Object> arrays = new ArrayList<>();
      for (Column column : columns.subList(0, ARRAY_COLUMNS)) {
        Object[] items = key == 1 ? column.all() : key == 2 ? Arrays.copyOf(column.all(), 0) : null;
        wanted.add(items);
        arrays.add(items == null ? null : connection.createArrayOf(column.type(), items));
      }
      insert(connection, ARRAYS, key, arrays);
      expectRow(connection, ARRAYS, key, columns, wanted);
    }
  }

  private static void insert(Connection connection, String table, int key, List<Object> values)
      throws SQLException {
    String sql = "INSERT INTO %s VALUES (%d%s)".formatted(table, key, ", ?".repeat(values.size()));
    expect("rows inserted", 1, Jdbc.execute(connection, sql, values.toArray()));
  }

  private static void expectRow(
      Connection connection, String table, int key, List<Column> columns, List<Object> wanted)
      throws SQLException {
    // The driver counts runs by the statement's text, so each row has a text of its own.
    String sql = "SELECT * FROM %s AS row%d WHERE id = ?".formatted(table, key);
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      for (int run = 1; run <= READS; run++) {
        ResultSet row = Jdbc.bind(statement, key).executeQuery();
        Program.check(row.next(), table + " has no row " + key);
        for (int at = 0; at < wanted.size(); at++) {
          String name = row.getMetaData().getColumnName(at + 2);
          String what = "%s in row %d of %s, in run %d".formatted(name, key, table, run);
          Column column = columns.get(at);
          if (wanted.get(at) instanceof Object[] items) {
            List<String> texts = Arrays.stream(items).map(column::describe).toList();
            expect(what, texts, elements(column, row.getArray(at + 2)));
          } else if (wanted.get(at) == null) {
            expect(what, null, row.getObject(at + 2));
          } else {
            expect(what, column.describe(wanted.get(at)), column.read(row, at + 2));
          }
        }
      }
    }
  }

  private static List<String> elements(Column column, Array array) throws SQLException {
    List<String> elements = new ArrayList<>();
    try (ResultSet items = array.getResultSet()) {
      while (items.next()) {
        elements.add(column.read(items, 2));
      }
    }
    return elements;
  }
}
