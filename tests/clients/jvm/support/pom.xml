<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>logmill</groupId>
    <artifactId>clients</artifactId>
    <version>1</version>
  </parent>
  <artifactId>support</artifactId>

  <dependencies>
    <!-- Provided, so that Flink runs with the client that its connector asks for. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>${kafka.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
