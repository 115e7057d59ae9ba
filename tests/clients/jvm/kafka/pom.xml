<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>logmill</groupId>
    <artifactId>clients</artifactId>
    <version>1</version>
  </parent>
  <artifactId>kafka</artifactId>

  <dependencies>
    <dependency>
      <groupId>logmill</groupId>
      <artifactId>support</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${kafka.version}</version>
      <scope>runtime</scope>
    </dependency>
  </dependencies>
</project>
