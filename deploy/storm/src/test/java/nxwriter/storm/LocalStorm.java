package nxwriter.storm;

import java.io.File;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.List;
import nxwriter.storm.example.ExampleTopology;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.shade.org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServer;

/**
 * Runs the example topology on a Storm cluster in this JVM until standard input ends.
 * The arguments are the settings file and a directory for ZooKeeper's data.
 */
final class LocalStorm {
  private static final int ZOOKEEPER_TICK_MS = 6000; // allows sessions of 120 s
  private static final int SESSION_TIMEOUT_MS = 120_000;
  private static final int MAX_CONNECTION_COUNT = 100;

  private LocalStorm() {}

  static void main(String[] args) throws Exception {
    var settings = ExampleTopology.readSettings(Path.of(args[0]));
    InetAddress loopback = InetAddress.getLoopbackAddress();

    // LocalCluster's own ZooKeeper would listen on every interface.
    var zooKeeper = new NIOServerCnxnFactory();
    zooKeeper.configure(new InetSocketAddress(loopback, 0), MAX_CONNECTION_COUNT);
    zooKeeper.startup(new ZooKeeperServer(new File(args[1]), new File(args[1]), ZOOKEEPER_TICK_MS));

    LocalCluster cluster = new LocalCluster.Builder()
        .withSupervisors(1)
        .withPortsPerSupervisor(1)
        .withDaemonConf(Config.STORM_LOCAL_HOSTNAME, loopback.getHostAddress())
        .withDaemonConf(Config.STORM_ZOOKEEPER_SERVERS, List.of(loopback.getHostAddress()))
        .withDaemonConf(Config.STORM_ZOOKEEPER_PORT, zooKeeper.getLocalPort())
        .withDaemonConf(Config.STORM_ZOOKEEPER_SESSION_TIMEOUT, SESSION_TIMEOUT_MS)
        .build();
    Config config = ExampleTopology.buildConfig();
    config.put(Config.TOPOLOGY_TESTING_ALWAYS_TRY_SERIALIZE, true); // as between the JVMs of a cluster
    config.put(Config.TOPOLOGY_SPOUT_WAIT_PROGRESSIVE_LEVEL2_COUNT, 0); // sleep instead of spinning
    config.put(Config.TOPOLOGY_SPOUT_WAIT_PROGRESSIVE_LEVEL3_SLEEP_MILLIS, 20);
    config.put(Config.TOPOLOGY_BOLT_WAIT_PROGRESSIVE_LEVEL2_COUNT, 0);
    config.put(Config.TOPOLOGY_BOLT_WAIT_PROGRESSIVE_LEVEL3_SLEEP_MILLIS, 20);
    cluster.submitTopology(settings.computation().name(), config, ExampleTopology.buildTopology(settings));

    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
