package logmill.clients;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.CloseableIterator;

/** Runs each line of its input in Flink, and answers with JSON: the rows, or an error's text. */
public final class FlinkSql {
  private FlinkSql() {}

  private static Object answer(TableEnvironment tables, String statement) {
    List<List<Object>> rows = new ArrayList<>();
    try {
      CloseableIterator<Row> found = tables.executeSql(statement).collect();
      found.forEachRemaining(
          row -> rows.add(IntStream.range(0, row.getArity()).mapToObj(row::getField).toList()));
      return rows;
    } catch (RuntimeException | AssertionError error) {
      Throwable cause = error;
      while (cause.getCause() != null) {
        cause = cause.getCause();
      }
      return cause.toString();
    }
  }

  /** Ends when its input does. */
  public static void main(String[] arguments) throws IOException {
    TableEnvironment tables = TableEnvironment.create(EnvironmentSettings.inBatchMode());
    tables.getConfig().set("table.local-time-zone", "UTC").set("parallelism.default", "1");
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      System.out.write(new ObjectMapper().writeValueAsBytes(answer(tables, line)));
      System.out.println();
    }
  }
}
