package nxwriter.storm.example;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Tuple;

/** Publishes each result as a JSON object with {@code end} and, under the stream's id, the pairs. */
final class KafkaResultBolt extends BaseRichBolt {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final ExampleTopology.Settings settings;

  private transient OutputCollector collector;
  private transient KafkaProducer<String, String> producer;

  KafkaResultBolt(ExampleTopology.Settings settings) {
    this.settings = settings;
  }

  @Override
  public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector collector) {
    this.collector = collector;
    producer = new KafkaProducer<>(settings.kafka(), new StringSerializer(), new StringSerializer());
  }

  @Override
  public void execute(Tuple tuple) {
    String streamId = tuple.getSourceStreamId();
    String json = JSON.valueToTree(Map.of("end", tuple.getLongByField("end"), streamId, tuple.getValueByField("pairs"))).toString();
    producer.send(new ProducerRecord<>(settings.outputTopic(), streamId, json), (_, error) -> {
      if (error != null) {
        collector.reportError(error);
      }
    });
    collector.ack(tuple);
  }

  @Override
  public void cleanup() {
    producer.close();
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {}
}
