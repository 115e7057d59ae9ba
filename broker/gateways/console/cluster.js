// The nodes, the shards, and what is wrong with them.
import { call } from "./api.js";
import { html } from "./dom.js";
import { live } from "./live.js";
import { badge, facts, section, sentence, table, title } from "./widgets.js";

/** @param {AbortSignal} signal */
export function clusterPage(signal) {
  return [title("Cluster"), live(signal, async () => {
    const { nodes, shards, problems, copies_under_way } = await call("GetCluster", {}, signal);
    return [
      facts([
        ["Health", badge(problems.length ? "unhealthy" : "healthy")],
        ["Nodes up", `${nodes.filter((node) => node.up).length} of ${nodes.length}`],
        ["Shards with a leader", `${shards.filter((shard) => shard.leader !== null).length} of ${shards.length}`],
        ["Replicas being filled", copies_under_way],
      ]),
      problems.length > 0 && html("div", { class: "problem" }, ...problems.map((text) => sentence(text))),
      section("Nodes", table(nodes, [
        ["Node", (node) => node.id],
        ["State", (node) => badge(node.up ? "up" : "down")],
        ["Role", (node) => node.role],
        ["Address", (node) => node.address],
        ["Kafka address", (node) => node.kafka_address],
        ["Rack", (node) => node.rack],
        ["Shards led", (node) => shards.filter((shard) => shard.leader === node.id).length, "number"],
      ])),
      section("Shards", table(shards, [
        ["Shard", (shard) => shard.id],
        ["Leader", (shard) => shard.leader],
        ["Replicas", (shard) => shard.replicas.join(", ")],
        ["Term", (shard) => shard.term, "number"],
      ])),
    ];
  })];
}
