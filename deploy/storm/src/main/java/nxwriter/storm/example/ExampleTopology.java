package nxwriter.storm.example;

import java.io.IOException;
import java.io.Serializable;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import nxwriter.storm.Computation;
import nxwriter.storm.ReceiverSpout;
import nxwriter.storm.TransmitterBolt;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.topology.TopologyBuilder;

/** A topology from a Kafka topic of f144 logs, through the worker, to a Kafka topic of JSON results. */
public final class ExampleTopology {
  private static final String KAFKA_PREFIX = "kafka.";

  /** The keys of example.properties. */
  public record Settings(
      Map<String, Object> kafka, String inputTopic, String outputTopic, Duration period, Duration leeway, Computation computation)
      implements Serializable {
    public Settings {
      if (period.toMillis() < 1 || leeway.isNegative()) {
        throw new IllegalArgumentException("every is %s and leeway is %s: expected at least 1 ms and 0".formatted(period, leeway));
      }
    }
  }

  private ExampleTopology() {}

  public static Settings readSettings(Path path) throws IOException {
    var properties = new Properties();
    try (var reader = Files.newBufferedReader(path)) {
      properties.load(reader);
    }
    Map<String, Object> kafka = new HashMap<>();
    for (String key : properties.stringPropertyNames()) {
      if (key.startsWith(KAFKA_PREFIX)) {
        kafka.put(key.substring(KAFKA_PREFIX.length()), properties.getProperty(key));
      }
    }
    var computation = new Computation(
        InetSocketAddress.createUnresolved(getSetting(properties, "worker.host"), Integer.parseInt(getSetting(properties, "worker.port"))),
        getSetting(properties, "name"),
        List.of(getSetting(properties, "logs").split("\\s*,\\s*")),
        Duration.parse(getSetting(properties, "window")),
        Integer.parseInt(getSetting(properties, "top")),
        Boolean.parseBoolean(getSetting(properties, "significance")));
    return new Settings(kafka, getSetting(properties, "input.topic"), getSetting(properties, "output.topic"),
        Duration.parse(getSetting(properties, "every")), Duration.parse(getSetting(properties, "leeway")), computation);
  }

  private static String getSetting(Properties properties, String key) {
    String value = properties.getProperty(key);
    if (value == null) {
      throw new IllegalArgumentException("the settings lack the key \"%s\"".formatted(key));
    }
    return value.strip();
  }

  public static StormTopology buildTopology(Settings settings) {
    var builder = new TopologyBuilder();
    builder.setSpout("logs", new KafkaLogSpout(settings));
    builder.setBolt("transmitter", new TransmitterBolt(settings.computation()))
        .globalGrouping("logs", TransmitterBolt.SAMPLE_STREAM)
        .globalGrouping("logs", TransmitterBolt.WINDOW_END_STREAM);
    builder.setSpout("receiver", new ReceiverSpout(settings.computation()));
    builder.setBolt("results", new KafkaResultBolt(settings))
        .globalGrouping("receiver", ReceiverSpout.PAIR_STREAM)
        .globalGrouping("receiver", ReceiverSpout.SIGNIFICANT_STREAM);
    return builder.createTopology();
  }

  /** One JVM runs all components: if it restarts, the spout rereads the window that the bolt lost. */
  public static Config buildConfig() {
    var config = new Config();
    config.setNumWorkers(1);
    config.setNumAckers(0);
    return config;
  }

  public static void main(String[] args) throws Exception {
    if (args.length != 1) {
      throw new IllegalArgumentException("expected one argument: the path of a file like example.properties");
    }
    Settings settings = readSettings(Path.of(args[0]));
    StormSubmitter.submitTopology(settings.computation().name(), buildConfig(), buildTopology(settings));
  }
}
