package logmill.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Flink's job manager and task manager in one JVM, from a KafkaSource to an exactly-once sink. */
public final class FlinkPeer {
  private static final String PRODUCER = "producer.";
  private static final String CONSUMER = "consumer.";

  private JobClient job;

  private FlinkPeer() {}

  /** Serves {@code start}, {@code running}, {@code fail}, {@code rescale} and {@code stop}. */
  public static void main(String[] arguments) {
    Commands.serve(new FlinkPeer()::handle);
  }

  private String handle(String command, Map<String, String> settings) throws Exception {
    switch (command) {
      case "start" -> start(settings);
      case "running" -> {
        return String.valueOf(job.getJobStatus().get() == JobStatus.RUNNING);
      }
      case "fail" -> FlinkJobs.FAIL_ONCE.set(true);
      case "rescale" -> {
        String folder = settings.get("execution.checkpointing.dir");
        String saved = job.stopWithSavepoint(false, folder, SavepointFormatType.NATIVE).get();
        settings.put("execution.state-recovery.path", saved);
        start(settings);
      }
      case "stop" -> {
        var result = job.getJobExecutionResult();
        job.cancel();
        result.exceptionally(cancelled -> null).get();
      }
      default -> throw new IllegalArgumentException(command);
    }
    return "null";
  }

  private void start(Map<String, String> settings) throws Exception {
    var flink = StreamExecutionEnvironment.getExecutionEnvironment(Configuration.fromMap(settings));
    boolean isWindowed = settings.get("job").equals("window");
    WatermarkStrategy<Event> watermarks =
        isWindowed
            ? WatermarkStrategy.<Event>forMonotonousTimestamps()
                .withTimestampAssigner((event, stored) -> event.at)
            : WatermarkStrategy.noWatermarks();
    var byUser = flink.fromSource(source(settings), watermarks, "events").keyBy(one -> one.user);
    (isWindowed ? FlinkJobs.windowed(byUser) : FlinkJobs.running(byUser)).sinkTo(sink(settings));
    job = flink.executeAsync();
  }

  private static KafkaSource<Event> source(Map<String, String> settings) {
    var source =
        KafkaSource.<Event>builder()
            .setBootstrapServers(settings.get("bootstrap.servers"))
            .setTopics(settings.get("input"))
            .setProperty("commit.offsets.on.checkpoint", "false")
            .setValueOnlyDeserializer(new Json());
    settings.forEach(
        (name, value) -> {
          if (name.startsWith(CONSUMER)) {
            source.setProperty(name.substring(CONSUMER.length()), value);
          }
        });
    return source.build();
  }

  private static KafkaSink<String> sink(Map<String, String> settings) {
    String topic = settings.get("output");
    var sink =
        KafkaSink.<String>builder()
            .setBootstrapServers(settings.get("bootstrap.servers"))
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(topic)
            .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
            .setRecordSerializer(
                KafkaRecordSerializationSchema.<String>builder()
                    .setTopic(topic)
                    .setKeySerializationSchema(FlinkPeer::user)
                    .setValueSerializationSchema(new SimpleStringSchema())
                    .build());
    settings.forEach(
        (name, value) -> {
          if (name.startsWith(PRODUCER)) {
            sink.setProperty(name.substring(PRODUCER.length()), value);
          }
        });
    return sink.build();
  }

  private static byte[] user(String row) {
    int start = "{\"user\":\"".length();
    return row.substring(start, row.indexOf('"', start)).getBytes(UTF_8);
  }

  private static final class Json extends AbstractDeserializationSchema<Event> {
    private static final long serialVersionUID = 1;

    @Override
    public Event deserialize(byte[] bytes) {
      return Event.parse(bytes);
    }
  }
}
