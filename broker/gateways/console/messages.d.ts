// What the console reads of the node's replies. proto/admin.proto says what the fields mean.

export interface Cluster {
  nodes: {
    id: number;
    address: string;
    up: boolean;
    rack: string | null;
    role: string;
    kafka_address: string | null;
  }[];
  shards: { id: number; leader: number | null; replicas: number[]; term: number }[];
  problems: string[];
  copies_under_way: number;
}

export interface Partition {
  id: number;
  leader: number | null;
  start_offset: number;
  end_offset: number;
  shard: number;
}

export interface Topic {
  id: number;
  name: string;
  partitions: Partition[];
  bytes: number;
  config: Record<string, string>;
  read_by: string[];
}

/** A key, a value or a header's value. `problem` says why one that names a schema could not be decoded. */
export interface RecordField {
  form: "text" | "json" | "hex";
  text: string;
  truncated: boolean;
  problem: string | null;
}

export interface TopicRecord {
  offset: number;
  timestamp: number;
  key: RecordField | null;
  value: RecordField | null;
  headers: [string, RecordField | null][];
  more_headers: boolean;
}

export interface Group {
  name: string;
  state: string;
  members: { id: string; instance: string | null; client: string; host: string }[];
  partitions: {
    topic: string;
    partition: number;
    offset: number | null;
    end_offset: number;
    lag: number;
    member: string | null;
  }[];
}

export interface Job {
  name: string;
  status: string;
  lag: number;
  watermark: number | null;
  waiting_on: string | null;
  held_back_by: string | null;
  state_bytes: number;
  records: Record<"read" | "processed" | "late" | "rejected" | "written" | "errors", number> | null;
  error: string | null;
  settings: { name: string; value: string }[];
  definition: string;
  explanation: string;
  input_topics: string[];
  /** Empty for a sink. */
  output_topic: string;
  tasks: { shard: number; read: number; written: number; state_bytes: number }[];
  operation: string | null;
  metrics: Record<string, number>;
  read_rate: number;
  arrival_rate: number;
  catch_up_seconds: number | null;
  operators: { name: string; rows: number; cpu_micros: number; state_bytes: number }[];
}

export interface Subject {
  name: string;
  kind: string;
  versions: number[];
  latest_id: number;
  compatibility: string;
}

export interface Schema {
  id: number;
  version: number;
  kind: string;
  text: string;
  references: { name: string; subject: string; version: number }[];
}

export interface SqlColumn {
  name: string;
  sql_type: string;
  is_key: boolean;
}

export interface SqlReply {
  columns: SqlColumn[];
  rows: string[];
  notices: string[];
}

export interface Replies {
  WhoAmI: { user: string | null };
  GetCluster: Cluster;
  ListTopics: { topics: Topic[] };
  GetTopic: Topic;
  ReadRecords: { records: TopicRecord[]; next_offset: number; start_offset: number; end_offset: number };
  ListGroups: { groups: Group[] };
  GetGroup: Group;
  ListJobs: { jobs: Job[] };
  GetJob: Job;
  GetJobHistory: { events: { time: number | null; author: string | null; action: string }[] };
  PauseJob: object;
  ResumeJob: object;
  ListSubjects: { subjects: Subject[] };
  GetSchema: Schema;
}
