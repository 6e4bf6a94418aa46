//! The answers about the node that a session has recorded, so that it neither reads nor records them for every flow.

use lasthop_model::{Answer, Fact, Question};
use rustc_hash::FxHashMap;

use super::clock::SECOND;

/// An answer is used for this long before the node is asked again.
const TIME_TO_LIVE: u64 = SECOND;
/// An expired answer is kept for this long. If the node then gives the same one, it need not be recorded again.
const KEPT_FOR: u64 = 10 * SECOND;

struct Entry {
    read_at: u64,
    answer: Option<Answer>,
}

#[derive(Default)]
pub struct Answers(FxHashMap<Question, Entry>);

impl Answers {
    pub fn is_fresh(&self, question: &Question, now: u64) -> bool {
        self.0.get(question).is_some_and(|entry| now - entry.read_at < TIME_TO_LIVE)
    }

    /// Stores what the node has just answered. Returns the fact to record, unless the answer has not changed.
    pub fn update(&mut self, question: Question, answer: Option<Answer>, now: u64) -> Option<Fact> {
        // A namespace that has been deleted keeps its name.
        let deleted = answer.is_none() && matches!(question, Question::NameOf(_));
        if let Some(entry) = self.0.get_mut(&question).filter(|entry| deleted || entry.answer == answer) {
            entry.read_at = now;
            return None;
        }
        self.0.insert(question.clone(), Entry { read_at: now, answer: answer.clone() });
        Some(Fact { question, answer })
    }

    /// Drops the old answers, and returns their questions. Names and devices stay, as a joined report needs them.
    pub fn expire(&mut self, now: u64) -> Vec<Question> {
        let stays = |question: &Question| matches!(question, Question::NameOf(_) | Question::LinkAt(_));
        let old = self.0.extract_if(|question, entry| now - entry.read_at > KEPT_FOR && !stays(question));
        old.map(|(question, _)| question).collect()
    }

    pub fn fact(&self, question: &Question) -> Option<Fact> {
        Some(Fact { question: question.clone(), answer: self.0.get(question)?.answer.clone() })
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.0.iter().map(|(question, entry)| Fact { question: question.clone(), answer: entry.answer.clone() })
    }
}
