#!/usr/bin/env bash
# Runs Apache Kafka on loopback for tests and benchmarks.
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
source "$scripts/lib.sh"

usage() {
	cat >&2 <<-'END'
		Usage:
		  kafka.sh start DIR [OPTION...]   start a cluster, or the stopped nodes of the one in DIR;
		                                   print its brokers once they serve
		  kafka.sh stop DIR [NODE...]      shut nodes down cleanly (default: all; they count from 1)
		  kafka.sh kill DIR [NODE...]      end nodes with SIGKILL
		  kafka.sh restart DIR [NODE...]   stop nodes if they run, and start them on the same ports
		  kafka.sh run [OPTION...] -- CMD  run CMD with KAFKA_BROKERS set: as it is, or else to a
		                                   cluster in a temporary directory that lasts as long as CMD
		  kafka.sh fetch                   download the jars and print their directory

		Options for a new cluster:
		  --nodes N        number of nodes (default 1)
		  --port PORT      first node's plain-text port, the others following it (default: free ports)
		  --secure         add SASL_SSL (PLAIN, SCRAM-SHA-256, SCRAM-SHA-512) and SSL listeners, the
		                   latter asking for a client certificate
		  --set KEY=VALUE  a broker setting; repeatable

		DIR/env has the addresses, and with --secure the credentials, as KEY=value lines.
		KAFKA_HEAP is each node's largest heap (default 3g, as a 1 GB message needs).
		KAFKA_JIT=full turns the optimising compiler on: slower to start, faster under load.
	END
	exit 2
}

readonly max_message=$((1 << 30)) sasl_user=nxwriter
nodes=1 first_port='' secure='' settings=()

fetch_jars() {
	"$scripts/need.sh" java
	local pom=$scripts/kafka-pom.xml partial
	jars=${XDG_CACHE_HOME:-$HOME/.cache}/nxwriter/kafka-$(cksum <"$pom" | cut -d' ' -f1)
	[[ -d $jars/libs ]] && return
	"$scripts/need.sh" maven
	mkdir -p "$jars"
	partial=$(mktemp -d "$jars/partial.XXXXXX")
	announce mvn -q -B -Dstyle.color=never -f "$pom" -DoutputDirectory="$partial/libs" \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies
	# Of several fetches at once, the first to finish wins.
	mv "$partial/libs" "$jars" || [[ -d $jars/libs ]]
	rm -rf "$partial"
}

listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# pick_port sets $port. It keeps below the ports that the kernel gives to outgoing
# connections, so that none of those takes a stopped node's.
pick_port() {
	while port=$((10000 + RANDOM % 22000)); [[ " $picked " == *" $port "* ]] || listening "$port"; do :; done
	picked+=" $port"
}

join() {
	local IFS=,
	echo "$*"
}

make_certificates() (
	"$scripts/need.sh" openssl
	mkdir -m 700 "$dir/tls" && cd "$dir/tls"
	new() { openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${@:2}"; }
	{
		new ca -addext keyUsage=critical,keyCertSign
		for name in broker client; do
			new $name -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
				-addext subjectAltName=IP:127.0.0.1,DNS:localhost
		done
	} 2>openssl.log || die "could not make certificates: $(cat openssl.log)"
	cat broker.key broker.crt >broker.pem
)

# Timeouts, the rebalance delay and the message size limit keep Kafka's defaults: shorter ones hide faults.
# A topic that needs larger messages sets max.message.bytes, up to $max_message.
common_settings() {
	cat <<-END
		process.roles=broker,controller
		controller.listener.names=CONTROLLER
		inter.broker.listener.name=PLAINTEXT
		listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
		auto.create.topics.enable=false
		socket.request.max.bytes=$((max_message + (1 << 20)))
		socket.send.buffer.bytes=-1
		socket.receive.buffer.bytes=-1
		log.segment.bytes=$((2 * max_message - 1))
		log.index.size.max.bytes=1048576
		log.retention.ms=-1
		log.retention.check.interval.ms=1000
		log.initial.task.delay.ms=1000
		log.message.timestamp.after.max.ms=9223372036854775807
		log.cleaner.backoff.ms=200
		log.cleaner.min.cleanable.ratio=0.001
		log.cleaner.dedupe.buffer.size=8388608
		default.replication.factor=$nodes
		min.insync.replicas=$((nodes / 2 + 1))
		offsets.topic.num.partitions=1
		offsets.topic.replication.factor=$nodes
		transaction.state.log.num.partitions=1
		transaction.state.log.replication.factor=$nodes
		transaction.state.log.min.isr=$((nodes / 2 + 1))
		num.network.threads=2
		num.io.threads=4
	END
}

secure_settings() {
	local login=org.apache.kafka.common.security listener=listener.name.sasl_ssl
	cat <<-END
		ssl.keystore.type=PEM
		ssl.keystore.location=$dir/tls/broker.pem
		ssl.truststore.type=PEM
		ssl.truststore.location=$dir/tls/ca.crt
		listener.name.ssl.ssl.client.auth=required
		sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
		$listener.plain.sasl.jaas.config=$login.plain.PlainLoginModule required user_$sasl_user="$password";
		$listener.scram-sha-256.sasl.jaas.config=$login.scram.ScramLoginModule required;
		$listener.scram-sha-512.sasl.jaas.config=$login.scram.ScramLoginModule required;
	END
}

# configure writes each node's settings, and last the env file that marks a cluster.
configure() {
	local node port picked='' password='' listeners voters=() plain=() sasl=() ssl=()
	if [[ $secure ]]; then
		make_certificates
		password=$(openssl rand -hex 12)
	fi
	for ((node = 1; node <= nodes; node++)); do
		if [[ $first_port ]]; then port=$((first_port + node - 1)); else pick_port; fi
		plain+=("127.0.0.1:$port")
		listeners=PLAINTEXT://127.0.0.1:$port
		if [[ $secure ]]; then
			pick_port && sasl+=("127.0.0.1:$port") && listeners+=,SASL_SSL://127.0.0.1:$port
			pick_port && ssl+=("127.0.0.1:$port") && listeners+=,SSL://127.0.0.1:$port
		fi
		pick_port && voters+=("$node@127.0.0.1:$port")
		mkdir -p "$dir/$node"
		printf '%s\n' "node.id=$node" "log.dirs=$dir/$node/data" "advertised.listeners=$listeners" \
			"listeners=$listeners,CONTROLLER://127.0.0.1:$port" >"$dir/$node/server.properties"
	done
	for ((node = 1; node <= nodes; node++)); do
		{
			echo "controller.quorum.voters=$(join "${voters[@]}")"
			common_settings
			[[ -z $secure ]] || secure_settings
			printf '%s\n' ${settings[@]+"${settings[@]}"}
		} >>"$dir/$node/server.properties"
	done
	format_storage
	{
		echo "KAFKA_BROKERS=$(join "${plain[@]}")"
		[[ -z $secure ]] || printf '%s\n' "KAFKA_SASL_BROKERS=$(join "${sasl[@]}")" \
			"KAFKA_SSL_BROKERS=$(join "${ssl[@]}")" "KAFKA_USER=$sasl_user" "KAFKA_PASSWORD=$password" \
			"KAFKA_CA=$dir/tls/ca.crt" "KAFKA_CERT=$dir/tls/client.crt" "KAFKA_KEY=$dir/tls/client.key"
	} >"$dir/env"
}

format_storage() {
	local node users=() id
	id=$(printf 'nxwriter%013dA' "$$$RANDOM") # 16 bytes in base64
	[[ -z $secure ]] || users=(--add-scram "SCRAM-SHA-256=[name=$sasl_user,password=$password]"
		--add-scram "SCRAM-SHA-512=[name=$sasl_user,password=$password]")
	for ((node = 1; node <= nodes; node++)); do
		"${java[@]}" kafka.tools.StorageTool format -t "$id" -c "$dir/$node/server.properties" \
			${users[@]+"${users[@]}"} >"$dir/$node/format.log" 2>&1 ||
			die "could not format node $node: $(cat "$dir/$node/format.log")"
	done
}

set_java() {
	fetch_jars
	# Each network and disk thread keeps a direct buffer as large as its largest message.
	java=(java -cp "$jars/libs/*" -Xms128m "-Xmx${KAFKA_HEAP:-3g}" -XX:+UseSerialGC -XX:-UsePerfData
		-XX:MaxDirectMemorySize=8g -Djava.net.preferIPv4Stack=true -Dorg.slf4j.simpleLogger.showDateTime=true
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
		-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info)
	[[ ${KAFKA_JIT:-} == full ]] || java+=(-XX:TieredStopAtLevel=1)
}

# running checks the command line too, as a recorded pid may have been reused.
running() {
	[[ -f $dir/$1/pid && $(ps -ww -o args= -p "$(<"$dir/$1/pid")") == *"$dir/$1/server.properties" ]]
}

start_nodes() {
	local node log deadline=$((SECONDS + 300))
	for node; do
		running "$node" && continue
		log=$dir/$node/server.log
		[[ ! -f $log ]] || cat "$log" >>"$dir/$node/earlier.log"
		: >"$log"
		nohup "${java[@]}" kafka.Kafka "$dir/$node/server.properties" </dev/null >>"$log" 2>&1 &
		echo $! >"$dir/$node/pid"
		disown
	done
	for node; do
		log=$dir/$node/server.log
		until grep -q 'Kafka Server started' "$log"; do
			sleep 0.2
			if ! running "$node" || ((SECONDS > deadline)); then
				end_nodes KILL "$@"
				die "node $node did not start:"$'\n'"$(tail -n 30 "$log")"
			fi
		done
	done
}

# end_nodes SIGNAL NODE... A clean shutdown never ends once the quorum is lost, hence the limit.
end_nodes() {
	local signal=$1 node deadline=$((SECONDS + 20))
	shift
	for node; do signal_node "$signal" "$node"; done
	for node; do
		while running "$node"; do
			((SECONDS < deadline)) || signal_node KILL "$node"
			sleep 0.1
		done
		rm -f "$dir/$node/pid"
	done
}

signal_node() {
	if running "$2"; then kill "-$1" "$(<"$dir/$2/pid")" 2>/dev/null || true; fi
}

# select_nodes sets $selected to the given nodes, or else to all.
select_nodes() {
	local node
	[[ -f $dir/env ]] || die "$dir holds no cluster"
	selected=("$@")
	for node; do [[ -f $dir/$node/server.properties ]] || die "$dir has no node $node"; done
	(($#)) || for ((node = 1; ; node++)); do
		[[ -d $dir/$node ]] || break
		selected+=("$node")
	done
}

# parse_options leaves what follows "--" in $rest.
parse_options() {
	while (($#)); do
		case $1 in
		--nodes) nodes=${2:?--nodes needs a number} && shift ;;
		--port) first_port=${2:?--port needs a number} && shift ;;
		--set) settings+=("${2:?--set needs KEY=VALUE}") && shift ;;
		--secure) secure=1 ;;
		--) shift && break ;;
		*) usage ;;
		esac
		shift
	done
	[[ $nodes =~ ^[1-9]$ && $first_port =~ ^[0-9]*$ ]] || usage
	rest=("$@")
}

start_cluster() {
	set_java
	[[ -f $dir/env ]] || configure
	select_nodes
	start_nodes "${selected[@]}"
	brokers=$(sed -n 's/^KAFKA_BROKERS=//p' "$dir/env")
}

remove_cluster() {
	if [[ -f $dir/env ]]; then select_nodes && end_nodes KILL "${selected[@]}"; fi
	rm -rf "$dir"
}

action=${1:-}
case $action in
fetch)
	fetch_jars
	echo "$jars/libs"
	;;
run)
	parse_options "${@:2}"
	((${#rest[@]})) || usage
	[[ -z ${KAFKA_BROKERS:-} ]] || exec "${rest[@]}"
	dir=$(mktemp -d "${TMPDIR:-/tmp}/nxwriter-kafka.XXXXXX")
	trap remove_cluster EXIT
	say "Starting Apache Kafka in $dir"
	start_cluster
	KAFKA_BROKERS=$brokers "${rest[@]}"
	;;
start)
	[[ ${2:--} != -* ]] || usage
	parse_options "${@:3}"
	mkdir -p "$2" && dir=$(cd "$2" && pwd -P)
	start_cluster
	echo "$brokers"
	;;
stop | kill | restart)
	[[ -d ${2:-} ]] || usage
	dir=$(cd "$2" && pwd -P)
	select_nodes "${@:3}"
	if [[ $action == kill ]]; then end_nodes KILL "${selected[@]}"; else end_nodes TERM "${selected[@]}"; fi
	if [[ $action == restart ]]; then set_java && start_nodes "${selected[@]}"; fi
	;;
*) usage ;;
esac
