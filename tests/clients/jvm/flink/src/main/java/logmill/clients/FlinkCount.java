package logmill.clients;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The program for Flink: a count from a KafkaSource to an exactly-once KafkaSink. */
public final class FlinkCount {
  private static final Map<String, String> SETTINGS =
      Map.of(
          "execution.checkpointing.interval", "500 ms",
          "restart-strategy.type", "fixed-delay",
          "restart-strategy.fixed-delay.attempts", "10",
          "restart-strategy.fixed-delay.delay", "200 ms",
          "rest.bind-address", "127.0.0.1",
          "jobmanager.bind-host", "127.0.0.1",
          "taskmanager.bind-host", "127.0.0.1");

  private FlinkCount() {}

  /** Takes the bootstrap addresses. */
  public static void main(String[] arguments) throws Exception {
    Counting.run("flink", arguments[0], FlinkCount::start);
  }

  private static AutoCloseable start(Cluster cluster, Topic input, Topic output) throws Exception {
    Properties client = new Properties();
    client.putAll(cluster.settings(Map.of()));
    var flink =
        StreamExecutionEnvironment.createLocalEnvironment(2, Configuration.fromMap(SETTINGS));
    flink
        .fromSource(source(client, input.name()), WatermarkStrategy.noWatermarks(), "numbers")
        .map(Counting::keyOf)
        .keyBy(key -> key)
        .map(new RunningCount())
        .sinkTo(sink(client, output.name()));
    JobClient job = flink.executeAsync();
    var result = job.getJobExecutionResult();
    Program.await(
        "a checkpoint after the deliberate failure",
        () -> RunningCount.RECOVERED.get() || result.isDone());
    // Throws the job's failure, if it has given up.
    result.getNow(null);
    return () -> {
      job.cancel();
      result.exceptionally(cancelled -> null).get(Program.DEADLINE.toSeconds(), TimeUnit.SECONDS);
    };
  }

  private static KafkaSource<String> source(Properties client, String topic) {
    return KafkaSource.<String>builder()
        .setProperties(client)
        .setTopics(topic)
        .setGroupId("flink-count")
        .setValueOnlyDeserializer(new SimpleStringSchema())
        .build();
  }

  /** Keeps the sink's default transaction timeout of one hour, which the broker has to allow. */
  private static KafkaSink<Tuple2<String, Long>> sink(Properties client, String topic) {
    return KafkaSink.<Tuple2<String, Long>>builder()
        .setKafkaProducerConfig(client)
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix("flink-count")
        .setRecordSerializer(
            (count, context, time) ->
                new ProducerRecord<>(
                    topic, count.f0.getBytes(UTF_8), count.f1.toString().getBytes(UTF_8)))
        .build();
  }
}
