//! The fluent layer, on the test harness.

use std::time::Duration;

use logmill_processor::fluent::{Builder, Fluent, Topology, Window, Windowed};
use logmill_processor::{Context, Harness, Input, Processor, Result, Setup, Timestamp};
use serde_json::json;

const SECOND: Duration = Duration::from_secs(1);

/// Counts records whose values are their times, in seconds.
struct Counting;

impl Topology for Counting {
    fn build(builder: &mut Builder) -> Result<()> {
        let window = match builder.config::<String>("window")?.as_deref() {
            Some("hop") => Window::hop(10 * SECOND, 20 * SECOND),
            Some("session") => Window::session(10 * SECOND),
            _ => Window::tumble(10 * SECOND).grace(5 * SECOND),
        };
        let delay = builder.config::<u32>("delay")?.unwrap_or(0) * SECOND;
        let times = Input::<i64>::json("times").event_time(delay, |seconds| Timestamp(seconds * 1000));
        builder.stream(times).key_by_record().window("count", window, |count: &mut u32, _| *count += 1).emit()
    }
}

/// Its start, its end and its count.
type Counted = (i64, i64, u32);

fn windows(config: &[(&str, &str)], times: &[i64]) -> Result<(Vec<Counted>, u64)> {
    let mut harness = Harness::<Fluent<Counting>>::new(config)?;
    times.iter().try_for_each(|time| harness.feed("times", Some("k"), time))?;
    harness.finish()?;
    assert_eq!(harness.state(Some("k")), json!({}));
    let found = harness.take_output::<Windowed<u32>>()?.into_iter();
    Ok((found.map(|it| (it.window_start.0 / 1000, it.window_end.0 / 1000, it.value)).collect(), harness.late()))
}

#[test]
fn a_window_is_written_at_its_end_and_again_within_its_grace() -> Result<()> {
    assert_eq!(windows(&[], &[-15, 1, 10, 2, 15, 3])?, (vec![(-20, -10, 1), (0, 10, 1), (0, 10, 2), (10, 20, 2)], 1));
    Ok(())
}

#[test]
fn a_record_is_in_each_hopping_window_or_is_late_for_all() -> Result<()> {
    assert_eq!(windows(&[("window", "hop")], &[5, 12, 9])?, (vec![(-10, 10, 1), (0, 20, 2), (10, 30, 1)], 1));
    Ok(())
}

#[test]
fn a_record_between_two_sessions_joins_them() -> Result<()> {
    let config = [("window", "session"), ("delay", "20")];
    assert_eq!(windows(&config, &[0, 16, 8, 27, 90])?, (vec![(0, 26, 3), (27, 37, 1), (90, 100, 1)], 0));
    Ok(())
}

#[test]
fn a_join_sees_the_latest_row_and_none_after_a_delete() -> Result<()> {
    struct Joining;
    impl Topology for Joining {
        fn build(builder: &mut Builder) -> Result<()> {
            let names = builder.table(Input::<Option<String>>::json("names"));
            builder.stream(Input::<u8>::json("ids")).key_by(|id| *id).left_join(&names).emit_to("named")
        }
    }
    let mut harness = Harness::<Fluent<Joining>>::new(&[])?;
    for name in [Some(&br#""a""#[..]), Some(br#""b""#), None] {
        harness.feed_bytes("names", Some(b"1"), name)?;
        harness.feed("ids", None, &1)?;
    }
    assert_eq!(
        json!(harness.take_side_output::<(u8, Option<String>)>("named")?),
        json!([[1, "a"], [1, "b"], [1, null]])
    );
    assert!(harness.feed("ids", None, &"one").is_err_and(|error| error.to_string().contains("expected u8")));
    Ok(())
}

#[test]
fn times_are_read_as_a_table_reads_them() {
    let read = |json| serde_json::from_value::<Timestamp>(json).map(|time| time.to_string()).ok();
    let forms =
        json!(["2024-03-10T14:00+02:00", "2024-03-10 12:00:00", "2024-03-10T12:00Z", 1710072000, "1710072000000"]);
    for form in forms.as_array().unwrap() {
        assert_eq!(read(form.clone()).as_deref(), Some("2024-03-10T12:00:00Z"), "{form}");
    }
    assert_eq!(read(json!(1710072000.25)).as_deref(), Some("2024-03-10T12:00:00.250Z"));
    assert_eq!([json!(86_400_000), json!("soon"), json!(null)].map(read), [None, None, None]);
}

/// Writes each record's key.
struct Keys;

impl Processor for Keys {
    type Input = u32;

    fn open(setup: &mut Setup<u32>) -> Result<Self> {
        setup.input(Input::json("numbers"));
        Ok(Self)
    }

    fn process(&mut self, _: u32, context: &mut Context) -> Result<()> {
        context.emit(&context.key())
    }
}

#[test]
fn a_key_that_is_not_utf_8_is_never_taken_for_an_empty_one() -> Result<()> {
    let mut harness = Harness::<Keys>::new(&[])?;
    let refusal = harness.feed_bytes("numbers", Some(&[0xfe]), Some(b"1")).unwrap_err();
    assert!(refusal.to_string().contains("its key is not UTF-8"), "{refusal}");
    harness.feed("numbers", Some("a"), &2)?;
    assert_eq!(harness.take_output::<String>()?, ["a"]);
    Ok(())
}
