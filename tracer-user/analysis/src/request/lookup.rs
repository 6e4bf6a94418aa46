//! The questions of a DNS flow, and the one answer that stands for them.

use lasthop_model::{DnsQuestion, DnsResponse, Observation, Observed, Reply, dns};

use crate::report::{Answer, AnswerKind, Question};

/// A resolver's socket to its upstream may carry any number. The latest are kept.
const MAX_QUESTIONS: usize = 16;

/// Each question with the time at which it was last asked, and its response. They are in the order of their asking.
fn asked(observations: &[Observation]) -> Vec<(&DnsQuestion, u64, Option<&DnsResponse>)> {
    let mut asked: Vec<(&DnsQuestion, u64, Option<&DnsResponse>)> = Vec::new();
    for observation in observations {
        let (question, response) = match &observation.what {
            Observed::DnsQuery(question) => (question, None),
            Observed::DnsResponse(response) => (&response.question, Some(response)),
            Observed::Attempted(seen) => match &seen.reply {
                Some(Reply::Dns(response)) => (&response.question, Some(response)),
                _ => continue,
            },
            _ => continue,
        };
        match asked.iter_mut().find(|known| known.0 == question) {
            Some(known) if response.is_some() => known.2 = response,
            Some(known) if known.2.is_none() => {}
            Some(known) => *known = (question, observation.time, None),
            None => asked.push((question, observation.time, response)),
        }
        if asked.len() > MAX_QUESTIONS {
            asked.remove(0);
        }
    }
    asked
}

pub fn questions(observations: &[Observation]) -> Vec<Question> {
    let question = |(question, _, response): (&DnsQuestion, u64, Option<&DnsResponse>)| Question {
        name: question.name.0.clone(),
        kind: dns::type_name(question.kind),
        code: response.map(|response| dns::code_name(response.code)),
        empty: response.is_some_and(|response| response.empty && !response.truncated),
    };
    asked(observations).into_iter().map(question).collect()
}

/// When the first question was asked that has no response.
pub(super) fn unanswered(observations: &[Observation]) -> Option<u64> {
    asked(observations).into_iter().find(|(.., response)| response.is_none()).map(|(_, time, _)| time)
}

/// The answer for the last name that was asked about. A client asks for A and AAAA at once, and needs only one.
pub(super) fn answer(observations: &[Observation]) -> Option<Answer> {
    let asked = asked(observations);
    let name = &asked.last()?.0.name;
    let responses: Vec<&DnsResponse> = asked.iter().filter(|one| one.0.name == *name).filter_map(|one| one.2).collect();
    let useful = responses.iter().find(|one| one.code == dns::NOERROR && (!one.empty || one.truncated));
    let response = useful.or_else(|| responses.iter().max_by_key(|one| one.code != dns::NOERROR))?;
    let code = dns::code_name(response.code);
    // A lone AAAA question is one half of a look-up, and an empty answer to it is routine.
    let (ok, detail) = match (useful, response.code, &responses[..]) {
        (Some(_), ..) => (true, format!("{code} for {name}")),
        (None, dns::NOERROR, [only]) => (
            only.question.kind != dns::A,
            format!("{code} for {name}, with no {} record", dns::type_name(only.question.kind)),
        ),
        (None, dns::NOERROR, _) => (false, format!("{code} for {name}, with no address")),
        _ => (false, format!("{code} for {name}")),
    };
    Some(Answer { ok, kind: AnswerKind::Dns, detail })
}
