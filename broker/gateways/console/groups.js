// Consumer groups, and one group's members and lag.
/** @import { Group } from "./messages.js" */
import { call } from "./api.js";
import { count, sum } from "./format.js";
import { live } from "./live.js";
import { badge, facts, link, links, section, table, title } from "./widgets.js";

/** @param {Group} group */
function lag(group) {
  return count(sum(group.partitions, (partition) => partition.lag));
}

/** @param {AbortSignal} signal */
export function groupsPage(signal) {
  return [title("Groups"), live(signal, async () => [table((await call("ListGroups", {}, signal)).groups, [
    ["Group", (group) => link("groups", group.name)],
    ["State", (group) => badge(group.state)],
    ["Topics", (group) => links("topics", [...new Set(group.partitions.map((partition) => partition.topic))])],
    ["Members", (group) => group.members.length, "number"],
    ["Lag", lag, "number"],
  ], "No groups to show.")])];
}

/** @param {AbortSignal} signal @param {string} name */
export function groupPage(signal, name) {
  return [title(name), live(signal, async () => {
    const group = await call("GetGroup", { name }, signal);
    return [
      facts([["State", badge(group.state)], ["Members", group.members.length], ["Lag", lag(group)]]),
      section("Partitions", table(group.partitions, [
        ["Topic", (partition) => link("topics", partition.topic)],
        ["Partition", (partition) => partition.partition],
        ["Member", (partition) => partition.member],
        ["Offset", (partition) => count(partition.offset), "number"],
        ["End offset", (partition) => count(partition.end_offset), "number"],
        ["Lag", (partition) => count(partition.lag), "number"],
      ], "It has no offsets.")),
      section("Members", table(group.members, [
        ["Member", (member) => member.id],
        ["Instance", (member) => member.instance],
        ["Client", (member) => member.client],
        ["Host", (member) => member.host],
      ], "It has no members now.")),
    ];
  })];
}
