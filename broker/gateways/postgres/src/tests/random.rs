//! Sessions of shuffled and damaged messages, from fixed seeds.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::client::{Node, framed, message, start_up};
use super::transcripts::{TRANSCRIPTS, sent};

fn damage(random: &mut SmallRng, bytes: &mut Vec<u8>) {
    let at = random.random_range(0..=bytes.len());
    match random.random_range(0..4) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, *b"\0'\"$\\(/*;\n".choose(random).unwrap()),
        2 => drop(bytes.splice(at..at, "é".bytes())),
        _ => bytes.iter_mut().skip(at).take(2).for_each(|byte| *byte = random.random()),
    }
}

#[tokio::test]
async fn any_bytes_get_well_formed_answers_and_leave_nothing_reserved() {
    let (messages, mut answered) = (Vec::from_iter(sent(TRANSCRIPTS).map(message)), 0);
    for seed in 0..3000 {
        let (mut random, node) = (SmallRng::seed_from_u64(seed), Node::new());
        let mut bytes = start_up(3 << 16, "user|u|options|-c jit=on");
        let mut at = 0;
        for _ in 0..20 {
            // Messages mostly follow their neighbours, so that a session reaches the deeper states.
            at = if at == 0 || random.random_bool(0.2) { random.random_range(0..messages.len()) } else { at + 1 };
            let whole = &messages[at % messages.len()];
            let mut body = whole[5..].to_vec();
            if random.random_bool(0.2) {
                damage(&mut random, &mut body);
            }
            bytes.extend(framed(whole[0], &body));
        }
        if random.random_bool(0.2) {
            damage(&mut random, &mut bytes);
        }
        let (mut client, serving) = node.open();
        client.write(&bytes).await;
        tokio::io::AsyncWriteExt::shutdown(&mut client.stream).await.unwrap();
        while let Some(answer) = client.next().await {
            assert_ne!(answer, "E(XX000)", "seed {seed}: {}", client.error);
            answered += usize::from(answer.starts_with('C'));
        }
        assert!(serving.await.is_ok(), "seed {seed}");
        assert_eq!((node.gateway.prepared.reserved(), node.gateway.messages.reserved()), (0, 0));
    }
    assert!(answered > 3000, "only {answered} statements were completed");
}
