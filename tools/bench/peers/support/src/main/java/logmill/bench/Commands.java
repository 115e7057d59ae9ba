package logmill.bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** Takes commands from stdin, so that one JVM serves many runs and stays warm. */
final class Commands {
  interface Handler {
    /** Returns the answer, as JSON. */
    String handle(String command, Map<String, String> settings) throws Exception;
  }

  private Commands() {}

  /** A line is a command, and then {@code name=value} words. Any failure ends the JVM. */
  static void serve(Handler handler) {
    BufferedReader lines =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        String[] words = line.split("\t");
        Map<String, String> settings = new HashMap<>();
        for (int at = 1; at < words.length; at++) {
          String[] parts = words[at].split("=", 2);
          settings.put(parts[0], parts[1]);
        }
        System.out.println(handler.handle(words[0], settings));
      }
    } catch (Throwable cause) {
      fail(cause);
    }
    Runtime.getRuntime().halt(0);
  }

  static void fail(Throwable cause) {
    cause.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
