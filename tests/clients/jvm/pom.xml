<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>logmill</groupId>
  <artifactId>clients</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <modules>
    <module>support</module>
    <module>kafka</module>
    <module>connect</module>
    <module>flink</module>
    <module>table</module>
    <module>debezium</module>
    <module>pgjdbc</module>
  </modules>

  <properties>
    <kafka.version>4.4.0</kafka.version>
    <connect.version>4.3.1</connect.version>
    <flink.version>2.2.1</flink.version>
    <debezium.version>3.7.1.Final</debezium.version>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- tools/scripts/kafka-clients moves this out of the checkout. -->
    <products>${java.io.tmpdir}/logmill-clients</products>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
      <scope>runtime</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${products}/${project.artifactId}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all,-path</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputFile>${project.build.directory}/classpath</outputFile>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <configLocation>google_checks.xml</configLocation>
          <violationSeverity>warning</violationSeverity>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
