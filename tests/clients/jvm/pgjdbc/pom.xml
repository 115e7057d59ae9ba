<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>logmill</groupId>
    <artifactId>clients</artifactId>
    <version>1</version>
  </parent>
  <artifactId>pgjdbc</artifactId>

  <dependencies>
    <dependency>
      <groupId>logmill</groupId>
      <artifactId>support</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.postgresql</groupId>
      <artifactId>postgresql</artifactId>
      <version>42.7.13</version>
    </dependency>
  </dependencies>
</project>
