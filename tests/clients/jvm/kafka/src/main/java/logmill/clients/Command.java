package logmill.clients;

import static java.nio.charset.StandardCharsets.UTF_8;
import static logmill.clients.Program.expect;

import java.util.ArrayList;
import java.util.List;

/** Runs other programs, which have to succeed, and gives their output. */
final class Command {
  private Command() {}

  static String run(List<String> program, String input, String... arguments) throws Exception {
    List<String> command = new ArrayList<>(program);
    command.addAll(List.of(arguments));
    // It ends even if this program is killed.
    command.addAll(0, List.of("setpriv", "--pdeathsig", "KILL"));
    Process process =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    try (var stdin = process.getOutputStream()) {
      stdin.write(input.getBytes(UTF_8));
    }
    String printed = new String(process.getInputStream().readAllBytes(), UTF_8);
    expect("the status of " + command + ", which printed " + printed, 0, process.waitFor());
    return printed;
  }

  static String logmill(String input, String... arguments) throws Exception {
    return run(List.of(System.getenv("LOGMILL")), input, arguments);
  }
}
