//! A probe's findings: for each model, a table of client APIs and questions, and then all that was not plain.

use anyhow::{Result, ensure};

use super::plan::Subject;
use super::questions::Question;
use super::{Finding, Row, Verdict};
use crate::cli::io::{print, table};

const LONGEST_MESSAGE: usize = 300;

pub fn report(results: &[(&Subject, Vec<Row>)]) -> Result<()> {
    for (subject, rows) in results {
        print(&describe(subject, rows))?;
    }
    let findings = || results.iter().flat_map(|(_, rows)| rows).flat_map(|row| &row.findings);
    let count = |is_counted: fn(&Finding) -> bool| findings().filter(|finding| is_counted(finding)).count();
    let asked = findings().count();
    let failed = count(|finding| matches!(finding.verdict, Verdict::Failed(_)));
    ensure!(failed == 0, "{failed} of {asked} requests failed");
    let answered = count(Finding::is_answered);
    let mended = match count(Finding::is_mended) {
        0 => String::new(),
        mended => format!(", {mended} of them after mending"),
    };
    if answered == asked {
        print(&format!("All {asked} requests were answered{mended}.\n"))
    } else {
        print(&format!("{answered} of {asked} requests were answered{mended}. The rest need what a model lacks.\n"))
    }
}

fn describe(subject: &Subject, rows: &[Row]) -> String {
    let header: Vec<_> = ["client API", "sent as"].into_iter().chain(Question::ALL.map(Question::label)).collect();
    let model = subject.model.as_deref().unwrap_or("*");
    let mut text = format!("{} ({model})\n{}\n", subject.target, table(&header, rows.iter().map(cells)));
    for row in rows {
        for finding in &row.findings {
            let Some(remark) = remark(finding) else { continue };
            let remark = remark.replace(&format!("{}: drill; ", subject.placeholder()), "");
            // A provider's words must not steer the terminal.
            let remark: String = remark.chars().take(LONGEST_MESSAGE).collect();
            let remark = remark.replace(char::is_control, " ").replace(&subject.name, &subject.target);
            text += &format!("{}, {} {}: {remark}\n", subject.target, row.api.label(), finding.question.label());
        }
    }
    text + "\n"
}

fn cells(row: &Row) -> Vec<String> {
    let cell = |question| {
        let Some(finding) = row.findings.iter().find(|finding| finding.question == question) else {
            return "-".to_owned();
        };
        match finding.verdict {
            Verdict::Answered(_) if finding.is_mended() => "mended".to_owned(),
            Verdict::Answered(took) => format!("ok {:.1}s", took.as_secs_f64()),
            Verdict::Lacking => "lacks".to_owned(),
            Verdict::ImageRefused(_) => "refused".to_owned(),
            Verdict::Failed(_) => "FAILED".to_owned(),
        }
    };
    // Requests with tools may be sent in another API than the rest. The column is that of the plain reply.
    let reply = row.findings.first();
    let translated = reply.and_then(|reply| reply.handling.translated.as_deref());
    let sent_as = translated.unwrap_or(if reply.is_some_and(Finding::is_answered) { row.api.label() } else { "-" });
    [row.api.label(), sent_as].map(str::to_owned).into_iter().chain(Question::ALL.map(cell)).collect()
}

fn remark(finding: &Finding) -> Option<String> {
    match &finding.verdict {
        Verdict::Answered(_) => changes(finding),
        Verdict::Lacking => None,
        Verdict::ImageRefused(error) => Some(format!("if the model reads no images, set `lacks: [images]`: {error:#}")),
        Verdict::Failed(error) => Some(format!("{error:#}")),
    }
}

fn changes(finding: &Finding) -> Option<String> {
    let handling = &finding.handling;
    let mended = finding.is_mended().then(|| format!("mended in {} calls", handling.attempts));
    let dropped = handling.dropped.as_ref().map(|fields| format!("dropped {fields}"));
    let changed = handling.changed.as_ref().map(|fields| format!("changed {fields}"));
    let parts: Vec<_> = [mended, dropped, changed].into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}
