package logmill.clients;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

/** The settings for each way of logging in over TLS. */
final class Logins {
  static final Path AUTHORITY = Path.of(System.getenv("LOGMILL_TLS_CA")).toAbsolutePath();

  private Logins() {}

  static Map<String, String> password(String mechanism, String user, String password) {
    String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
    String jaas = "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";";
    return Map.of(
        "security.protocol", "SASL_SSL",
        "ssl.truststore.type", "PEM",
        "ssl.truststore.location", AUTHORITY.toString(),
        "sasl.mechanism", mechanism,
        "sasl.jaas.config", jaas.formatted(module, user, password));
  }

  static Map<String, String> certificate(Path chain, Path key) throws IOException {
    return Map.of(
        "security.protocol", "SSL",
        "ssl.truststore.type", "PEM",
        "ssl.truststore.location", AUTHORITY.toString(),
        "ssl.keystore.type", "PEM",
        "ssl.keystore.certificate.chain", Files.readString(chain),
        "ssl.keystore.key", Files.readString(key));
  }

  static Map<String, String> administrator() throws IOException {
    return certificate(
        Path.of(System.getenv("LOGMILL_TLS_CERT")), Path.of(System.getenv("LOGMILL_TLS_KEY")));
  }
}
