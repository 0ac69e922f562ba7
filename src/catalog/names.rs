//! What a model's name says by itself, which also holds for models that are newer than the catalog.

use super::task::Task;

const CLAUDE: &str = "claude";
/// They begin the id of an inference profile at Bedrock.
const BEDROCK_REGIONS: [&str; 7] = ["us.", "us-gov.", "eu.", "apac.", "au.", "jp.", "global."];

/// The name itself, and then that name with each date or revision taken off in turn.
pub(crate) fn spellings(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| without_version(name))
}

/// `9` stands for any digit. A plain number is no version: `claude-opus-4-1` is not `claude-opus-4`.
fn without_version(name: &str) -> Option<&str> {
    ["-latest", "-9999-99-99", "-99999999", "@99999999", ":9", "-v1"].into_iter().find_map(|form| {
        let (rest, end) = name.split_at_checked(name.len().checked_sub(form.len())?)?;
        let fits = |(wanted, found): (u8, u8)| if wanted == b'9' { found.is_ascii_digit() } else { wanted == found };
        form.bytes().zip(end.bytes()).all(fits).then_some(rest)
    })
}

/// All before the first digit, such as `claude-opus-`.
pub fn family(name: &str) -> Option<&str> {
    name.get(..name.find(|letter: char| letter.is_ascii_digit())?).filter(|family| !family.is_empty())
}

/// Such as `mini`. Empty for a name that ends with its number.
pub(super) fn last_word(name: &str) -> &str {
    let plain = spellings(name).last().unwrap_or(name);
    plain.rsplit('-').next().filter(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic())).unwrap_or_default()
}

/// The name as the model's maker spells it, without what a host or an aggregator has added.
pub fn at_maker(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    name.find(CLAUDE).and_then(|start| name.get(start..)).map_or_else(|| name.clone(), |own| own.replace('.', "-"))
}

pub(super) fn embeds(name: &str) -> bool {
    name.to_ascii_lowercase().contains("embed")
}

/// Whether the name holds one of these words, between signs or at its ends.
fn has_word(name: &str, words: &str) -> bool {
    let name = format!("-{}-", name.to_ascii_lowercase().replace(|sign: char| !sign.is_ascii_alphabetic(), "-"));
    words.split(' ').any(|word| name.contains(&format!("-{word}-")))
}

pub fn is_for_video_or_realtime(name: &str) -> bool {
    has_word(name, "realtime sora veo")
}

pub(crate) fn task(name: &str) -> Option<Task> {
    const WORDS: [(Task, &str); 5] = [
        (Task::Rerank, "rerank reranker"),
        (Task::Moderations, "moderation"),
        (Task::Speech, "tts kokoro"),
        (Task::Transcriptions, "whisper transcribe asr stt"),
        (Task::Images, "gpt-image dall-e dalle imagen flux sdxl stable-diffusion"),
    ];
    WORDS.into_iter().find(|(_, words)| has_word(name, words)).map(|(task, _)| task)
}

pub(crate) fn is_claude(name: &str) -> bool {
    name.contains(CLAUDE)
}

/// Equal for one Claude model at each of its hosts: its line, and `(4, 5)` for `claude-sonnet-4-5-20250929`.
pub(crate) fn claude_identity(name: &str) -> Option<(&str, (u32, u32))> {
    let words = name.get(name.find(CLAUDE)?..)?.split(['-', '.', '@', ':']).skip(1);
    let line = words.clone().find(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic())).unwrap_or_default();
    let mut numbers = words.map(|word| word.parse().ok().filter(|_| word.len() <= 2)).skip_while(Option::is_none);
    Some((line, (numbers.next()??, numbers.next().flatten().unwrap_or(0))))
}

/// Whether it is a kind of ARN whose last part is an id that does not name the model.
pub(crate) fn is_opaque(name: &str) -> bool {
    [":application-inference-profile/", ":provisioned-model/"].iter().any(|kind| name.contains(kind))
}

/// Vertex's OpenAI-compatible endpoint wants the publisher before a model's name.
pub(crate) fn at_vertex(name: &str) -> String {
    if name.starts_with("gemini") { format!("google/{name}") } else { name.to_owned() }
}

pub(crate) fn is_gemini(name: &str) -> bool {
    name.contains("gemini")
}

/// Such a model takes a budget for its thinking, and no level.
pub(crate) fn is_gemini_before_levels(name: &str) -> bool {
    name.contains("gemini-2")
}

pub(crate) fn is_gemini_that_need_not_think(name: &str) -> bool {
    is_gemini_before_levels(name) && name.contains("flash")
}

/// The model behind an inference profile.
pub(crate) fn without_bedrock_region(name: &str) -> &str {
    BEDROCK_REGIONS.iter().find_map(|region| name.strip_prefix(region)).unwrap_or(name)
}

/// What the names of a vendor's own models begin with. `None` for a vendor that hosts other makers' models.
pub fn brand_of(vendor: &str) -> Option<&'static str> {
    match vendor {
        "anthropic" => Some("claude-"),
        "openai" => Some("gpt-"),
        "gemini" => Some("gemini-"),
        "deepseek" => Some("deepseek-"),
        "mistral" => Some("mistral-"),
        "xai" => Some("grok-"),
        _ => None,
    }
}

/// Whether the name marks a model for one task, one tier of service or chosen customers, or one that is on trial.
pub fn is_special_purpose(name: &str) -> bool {
    const TASKS: &str = "agent audio code coder codex cyber healthcare image law live realtime research robotics \
                         safeguard search transcribe tts vibe voxtral";
    const TIERS: &str = "batch fast flex free spot ultrafast us";
    const RESTRICTED: &str = "daybreak mythos rosalind";
    const TRIALS: &str = "beta exp experimental labs preview";
    let marks = || [TASKS, TIERS, RESTRICTED, TRIALS].into_iter().flat_map(str::split_whitespace);
    name.split(['-', '/', ':']).any(|word| marks().any(|mark| mark == word))
}

/// Whether it ends with a date, a revision or `-latest`.
pub fn has_version_suffix(name: &str) -> bool {
    without_version(name).is_some()
}

/// Whether it is the other name and more words, as `gpt-5.5-pro` is of `gpt-5.5`. A short number is a later version.
pub fn is_variant_of(name: &str, other: &str) -> bool {
    let rest = name.strip_prefix(other).and_then(|rest| rest.strip_prefix('-'));
    rest.and_then(|rest| rest.split('-').next()).is_some_and(|word| word.parse::<u8>().is_err())
}

/// The numbers in a name, by which the later of two relatives sorts last.
pub fn numbers(name: &str) -> Vec<u64> {
    name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
