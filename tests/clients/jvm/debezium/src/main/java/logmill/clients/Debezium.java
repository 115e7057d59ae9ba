package logmill.clients;

import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends a PostgreSQL's changes to the topics NAME.SCHEMA.TABLE, in three encodings. */
public final class Debezium {
  private static final Map<String, Map<String, String>> ENCODINGS =
      Map.of(
          "described", Map.of(),
          "bare", Map.of("converter.schemas.enable", "false"),
          "textual",
              Map.of(
                  "converter.schemas.enable", "false",
                  "time.precision.mode", "isostring",
                  "interval.handling.mode", "string",
                  "decimal.handling.mode", "string"));

  private Debezium() {}

  private static Properties settings(String name, String port) {
    Properties settings = new Properties();
    settings.put("name", name);
    settings.put("topic.prefix", name);
    settings.put("slot.name", name);
    settings.put("publication.name", name);
    settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
    settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
    settings.put("plugin.name", "pgoutput");
    settings.put("database.hostname", "127.0.0.1");
    settings.put("database.port", port);
    settings.put("database.user", "postgres");
    settings.put("database.password", "hunter2");
    settings.put("database.dbname", "postgres");
    settings.put("skipped.operations", "none");
    settings.putAll(ENCODINGS.get(name));
    return settings;
  }

  private static void send(
      Producer<String, String> producer, ProducerRecord<String, String> record) {
    try {
      producer.send(record).get();
    } catch (InterruptedException | ExecutionException cause) {
      throw new CompletionException(cause);
    }
  }

  /** Takes the brokers and the database's port, and runs until its input ends. */
  public static void main(String[] arguments) throws IOException {
    Map<String, Object> brokers = Map.of("bootstrap.servers", arguments[0]);
    Producer<String, String> producer =
        new KafkaProducer<>(brokers, new StringSerializer(), new StringSerializer());
    for (String name : ENCODINGS.keySet()) {
      DebeziumEngine<?> engine =
          DebeziumEngine.create(Json.class)
              .using(settings(name, arguments[1]))
              .notifying(
                  event ->
                      send(
                          producer,
                          new ProducerRecord<>(event.destination(), event.key(), event.value())))
              .build();
      new Thread(engine).start();
    }
    System.in.transferTo(OutputStream.nullOutputStream());
    Runtime.getRuntime().halt(0);
  }
}
