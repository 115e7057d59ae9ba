package logmill.bench;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;

/** The fields of an event that the jobs use. It has the form that Flink serializes fastest. */
public final class Event {
  private static final JsonFactory JSON = new JsonFactory();

  public String user;
  public long amount;
  public long at;

  /** Streams through the JSON, and builds nothing for the other fields. */
  static Event parse(byte[] bytes) {
    Event event = new Event();
    try (JsonParser parser = JSON.createParser(bytes)) {
      parser.nextToken();
      while (parser.nextToken() == JsonToken.FIELD_NAME) {
        String name = parser.currentName();
        parser.nextToken();
        switch (name) {
          case "user" -> event.user = parser.getText();
          case "amount" -> event.amount = parser.getLongValue();
          case "at" -> event.at = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
    return event;
  }
}
