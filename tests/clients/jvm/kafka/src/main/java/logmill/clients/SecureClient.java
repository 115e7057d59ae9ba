package logmill.clients;

import static logmill.clients.Command.logmill;
import static logmill.clients.Program.await;
import static logmill.clients.Program.expect;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.resource.ResourceType.GROUP;
import static org.apache.kafka.common.resource.ResourceType.TOPIC;
import static org.apache.kafka.common.resource.ResourceType.TRANSACTIONAL_ID;

import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.errors.AuthorizationException;
import org.apache.kafka.common.errors.ClusterAuthorizationException;
import org.apache.kafka.common.errors.GroupAuthorizationException;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.errors.TransactionalIdAuthorizationException;

/** The program for Kafka's Java client on a cluster with TLS, logins and ACLs. */
public final class SecureClient {
  /** Of the user, and of the topic, group and transactional id that are closed to them at first. */
  private static final String NAME = "java-secure";

  /** A topic that the user may always read. */
  private static final String LOBBY = "java-secure-lobby";

  private static final String PASSWORD = "correct, horse=battery";

  private final String bootstrap;
  private final Cluster user;

  private SecureClient(String bootstrap) {
    this.bootstrap = bootstrap;
    user = new Cluster(bootstrap, Logins.password("SCRAM-SHA-512", NAME, PASSWORD));
  }

  /** Takes the bootstrap addresses, and then the command that starts a JVM. */
  public static void main(String[] arguments) throws Exception {
    Program.exitOnAnyFailure();
    Cluster cluster = new Cluster(arguments[0], Logins.administrator());
    cluster.create(NAME, 1);
    cluster.create(LOBBY, 1);
    logmill(PASSWORD, "user", "create", NAME);
    logmill("", "acl", "create", "--allow-principal", NAME, "--operation=read", "--topic", LOBBY);

    SecureClient client = new SecureClient(arguments[0]);
    client.checkLogins();
    client.checkRights(new Acls(cluster.admin, NAME));

    var tool = List.of("org.apache.kafka.tools.AclCommand", "--bootstrap-server", arguments[0]);
    var command = Stream.concat(Stream.of(arguments).skip(1), tool.stream()).toList();
    new Acls(cluster.admin, "java-secure-tool").checkTool(command, NAME);
    System.exit(0);
  }

  /** What an attempt gives, or the class of its refusal. */
  private static Object outcome(Callable<?> attempt) throws Exception {
    try {
      return attempt.call();
    } catch (Exception failure) {
      for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
        if (cause instanceof AuthenticationException || cause instanceof AuthorizationException) {
          return cause.getClass();
        }
      }
      throw failure;
    }
  }

  /** In a cluster, a change of rights takes a moment to reach each node. */
  private static void eventually(String what, Object wanted, Callable<?> attempt) throws Exception {
    await(
        what + " to give " + wanted,
        () -> {
          Object found = outcome(attempt);
          if (!wanted.equals(found)) {
            System.err.println(what + " still gives " + found);
          }
          return wanted.equals(found);
        });
  }

  private Set<String> topics(Map<String, String> login) throws Exception {
    try (Admin admin = new Cluster(bootstrap, login).admin) {
      return admin.listTopics().names().get();
    }
  }

  /** The topics that are listed show whose rights a login has. */
  private void checkLogins() throws Exception {
    for (String mechanism : List.of("SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN")) {
      var right = Logins.password(mechanism, NAME, PASSWORD);
      var wrong = Logins.password(mechanism, NAME, "a wrong password");
      eventually(mechanism, Set.of(LOBBY), () -> topics(right));
      expect("a wrong password", SaslAuthenticationException.class, outcome(() -> topics(wrong)));
    }
    Path folder = Logins.AUTHORITY.getParent();
    logmill("", "certs", "--dir", folder.toString(), "--user", NAME);
    var login =
        Logins.certificate(folder.resolve(NAME + ".pem"), folder.resolve(NAME + "-key.pem"));
    eventually("a certificate", Set.of(LOBBY), () -> topics(login));
  }

  private void checkRights(Acls acls) throws Exception {
    final AclBinding lobby = acls.allow(READ, TOPIC, LOBBY, false);
    final Set<AclBinding> granted =
        Set.of(
            acls.allow(WRITE, TOPIC, NAME, false),
            acls.allow(READ, TOPIC, NAME, false),
            acls.allow(READ, GROUP, "java-sec", true),
            acls.allow(WRITE, TRANSACTIONAL_ID, NAME, false));
    expect("producing", TopicAuthorizationException.class, outcome(this::produce));
    expect("consuming", TopicAuthorizationException.class, outcome(this::consumeAlone));
    expect("joining", GroupAuthorizationException.class, outcome(this::join));
    expect("a transaction", TransactionalIdAuthorizationException.class, outcome(this::transact));
    Object helpingOneself = outcome(() -> user.admin.createAcls(granted).all().get());
    expect("creating ACLs", ClusterAuthorizationException.class, helpingOneself);
    acls.expectOnly(Set.of(lobby));

    acls.admin().createAcls(granted).all().get();
    Set<AclBinding> all = new HashSet<>(granted);
    all.add(lobby);
    acls.expectOnly(all);
    eventually("producing", 0L, this::produce);
    eventually("a transaction", "committed", this::transact);
    eventually("consuming", List.of("idempotent", "transactional"), this::consumeInGroup);
    var offsets = acls.admin().listConsumerGroupOffsets(NAME).partitionsToOffsetAndMetadata().get();
    expect("the partitions with offsets", Set.of(new TopicPartition(NAME, 0)), offsets.keySet());

    var deleted = acls.admin().deleteAcls(granted.stream().map(AclBinding::toFilter).toList());
    expect("the deleted ACLs", granted, Set.copyOf(deleted.all().get()));
    acls.expectOnly(Set.of(lobby));
    eventually("producing", TopicAuthorizationException.class, this::produce);
    eventually("consuming", TopicAuthorizationException.class, this::consumeAlone);
    eventually("joining", GroupAuthorizationException.class, this::join);
    eventually("a transaction", TransactionalIdAuthorizationException.class, this::transact);
  }

  private long produce() throws Exception {
    try (var producer = user.producer(Map.of("enable.idempotence", "true"))) {
      return producer.send(new ProducerRecord<>(NAME, "idempotent")).get().offset();
    }
  }

  private String transact() throws Exception {
    try (var producer = user.producer(Map.of("transactional.id", NAME))) {
      producer.initTransactions();
      producer.beginTransaction();
      producer.send(new ProducerRecord<>(NAME, "transactional")).get();
      producer.commitTransaction();
      return "committed";
    }
  }

  private static List<String> take(KafkaConsumer<String, String> consumer, int count)
      throws Exception {
    List<String> values = new ArrayList<>();
    await(
        count + " records",
        () -> {
          consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
          return values.size() >= count;
        });
    return values;
  }

  private List<String> consumeAlone() throws Exception {
    try (var consumer = user.consumer(Map.of())) {
      consumer.assign(List.of(new TopicPartition(NAME, 0)));
      return take(consumer, 1);
    }
  }

  private List<String> consumeInGroup() throws Exception {
    try (var consumer = user.consumer(Map.of("group.id", NAME))) {
      consumer.subscribe(List.of(NAME));
      List<String> values = take(consumer, 2);
      consumer.commitSync();
      return values;
    }
  }

  /** The topic is one that may be read, so only the group can be refused. */
  private String join() throws Exception {
    try (var consumer = user.consumer(Map.of("group.id", NAME))) {
      consumer.subscribe(List.of(LOBBY));
      await(
          "an assignment",
          () -> {
            consumer.poll(Duration.ofMillis(100));
            return !consumer.assignment().isEmpty();
          });
      return "joined";
    }
  }
}
