package logmill.clients;

import static logmill.clients.Program.check;
import static logmill.clients.Program.expect;
import static org.apache.kafka.common.acl.AclOperation.CREATE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.resource.PatternType.LITERAL;
import static org.apache.kafka.common.resource.PatternType.PREFIXED;
import static org.apache.kafka.common.resource.ResourceType.TOPIC;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AccessControlEntryFilter;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourcePatternFilter;
import org.apache.kafka.common.resource.ResourceType;

/** One user's ACLs, as Kafka's admin client, Kafka's tool and Logmill's command line see them. */
record Acls(Admin admin, String user) {
  AclBinding allow(AclOperation operation, ResourceType type, String name, boolean isPrefix) {
    return new AclBinding(
        new ResourcePattern(type, name, isPrefix ? PREFIXED : LITERAL),
        new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW));
  }

  void expectOnly(Set<AclBinding> wanted) throws Exception {
    var own =
        new AccessControlEntryFilter("User:" + user, null, AclOperation.ANY, AclPermissionType.ANY);
    var described = admin.describeAcls(new AclBindingFilter(ResourcePatternFilter.ANY, own));
    expect("the ACLs of describeAcls", wanted, Set.copyOf(described.values().get()));

    Set<AclBinding> listed = new HashSet<>();
    for (String line : Command.logmill("", "acl", "list", "--output", "json").lines().toList()) {
      JsonNode acl = new ObjectMapper().readTree(line);
      if (acl.required("principal").asText().equals(user)) {
        check(!acl.required("deny").asBoolean(), "nobody made this denial: " + line);
        listed.add(
            allow(
                AclOperation.fromString(acl.required("operation").asText()),
                ResourceType.fromString(acl.required("resource").asText().replace('-', '_')),
                acl.required("name").asText(),
                acl.required("prefix").asBoolean()));
      }
    }
    expect("the ACLs of `logmill acl list`", wanted, listed);
  }

  /** The user must have no ACL yet. */
  void checkTool(List<String> tool, String topic) throws Exception {
    Properties settings = new Properties();
    settings.putAll(Logins.administrator());
    Path file = Files.createTempFile("logmill-acls", ".properties");
    file.toFile().deleteOnExit();
    try (var writer = Files.newBufferedWriter(file)) {
      settings.store(writer, null);
    }
    String config = "--command-config=" + file;
    String resource = "--topic=" + topic;
    String principal = "--allow-principal=User:" + user;

    Command.run(tool, "", config, resource, principal, "--add", "--producer");
    Set<AclBinding> wanted = new HashSet<>();
    List.of(WRITE, DESCRIBE, CREATE).forEach(it -> wanted.add(allow(it, TOPIC, topic, false)));
    expectOnly(wanted);

    String listed = Command.run(tool, "", config, resource, "--list");
    for (AclBinding acl : wanted) {
      check(listed.contains(acl.entry().toString()), acl + " is not in " + listed);
    }

    Command.run(tool, "", config, resource, principal, "--remove", "--producer", "--force");
    expectOnly(Set.of());
  }
}
