// Renders the episode dialog.
const MAX_INLINE_RESULT_LENGTH = 160;

function renderResult(text) {
  if (text == null) return null;
  if (text.length <= MAX_INLINE_RESULT_LENGTH) return createElement("pre.result", null, `→ ${text}`);
  const preview = createElement("code", null, `→ ${text.slice(0, MAX_INLINE_RESULT_LENGTH)}`);
  return createElement("details.result", null, createElement("summary", null, preview), createElement("pre", null, text));
}

function renderCall(call, wrong) {
  const effect = ["not applied", "applied"][call.applied] ?? `applied ${call.applied} times`;
  return createElement(
    `div.call${wrong ? ".wrong" : ""}${call.fault && call.fault !== "latency" ? ".faulted" : ""}`,
    null,
    createElement("div", null,
      createElement("code.tool", null, call.tool),
      call.write && createTag("plain", call.fault ? `write, ${effect}` : "write"),
      call.fault && createTag("fault", `fault: ${humanize(call.fault)}`),
      call.refused && createTag("failed", "error"),
      wrong && createTag("alarm", "first wrong call")),
    call.arguments && createElement("pre", null, call.arguments),
    renderResult(call.result),
  );
}

function renderTurn(turn, wrong) {
  const isWrongTurn = wrong?.position === turn.position;
  const isWrongText = isWrongTurn && wrong.call == null;
  return createElement(
    `div.turn.${turn.side}${isWrongText ? ".wrong" : ""}`,
    null,
    createElement("div.speaker", null, `${turn.side} · ${turn.position}`,
      turn.given && createTag("plain", "initial history"),
      turn.cut_off && createTag("caveat", "truncated"),
      turn.leaked && createTag("caveat", "reasoning leaked"),
      isWrongText && createTag("alarm", "first wrong turn")),
    turn.reasoning && createElement("details.reasoning", null, createElement("summary", null, "Reasoning"), createElement("p", null, turn.reasoning)),
    turn.text && createElement("p.message-text", null, turn.text),
    turn.calls.map((call, number) => renderCall(call, isWrongTurn && wrong.call === number)),
  );
}

function renderStateDiff({ differences, verified_only }) {
  if (!differences.length) return null;
  const renderValue = (side, text) => createElement(`code.${side}`, null, text ?? "nothing");
  const rows = differences.map((difference) => [
    [createElement("b", null, difference.field || "whole record"), createElement("div.muted", null, difference.record)],
    renderValue("expected", difference.expected),
    renderValue("actual", difference.actual),
  ]);
  const title = verified_only ? "Final state, by the verified score" : "Final state";
  return createElement("section.diff", null, createElement("h3", null, title), createTable(["field", "expected", "actual"], rows));
}

function renderChecksSection(checks) {
  if (!checks?.length) return null;
  const renderVerdict = (met) => (met == null ? createTag("plain", "no verdict") : met ? createTag("passed", "met") : createTag("failed", "unmet"));
  const renderChecks = (subset) => createTable(["check", "official", "verified"], subset.map((check) => [
    [createElement("b", null, humanize(check.component)), " ", check.subject, check.note && createElement("div.muted", null, check.note)],
    renderVerdict(check.met),
    renderVerdict(check.verified),
  ]));
  const [scoring, others] = [true, false].map((isScoring) => checks.filter((check) => check.scoring === isScoring));
  return createElement("section.checks", null, createElement("h3", null, "Checks"),
    scoring.length > 0 && renderChecks(scoring),
    others.length > 0 && createCollapsible(`Checks that do not count toward the score (${others.length})`, renderChecks(others)));
}

function renderReview(review) {
  if (!review) return null;
  const formatPosition = (position) => (position == null ? "" : ` (message ${position})`);
  const findings = [
    ...(review.mistakes ?? []).map((mistake) =>
      `${mistake.party}, ${humanize(mistake.kind)}, ${mistake.severity}${formatPosition(mistake.position)}: ${mistake.explanation}`),
    ...(review.invented_facts ?? []).map((invented) => `Invented fact${formatPosition(invented.position)}: ${invented.fact}`),
  ];
  return createElement("section.review", null,
    createElement("h3", null, `Review by ${review.model} `, createTag("caveat", review.label)),
    createElement("p", null,
      createElement("b", null, review.verdict, review.at_fault && `, ${review.at_fault} at fault`, ". "),
      review.summary ?? review.problem),
    createElement("ul", null, findings.map((finding) => createElement("li", null, finding))));
}

function renderConversation(detail) {
  const missing = detail.transcript
    ? "The source has no conversation for this episode."
    : "This page's sample omits this transcript and its checks. `taugrid view` shows every transcript.";
  return createElement("section.conversation", null, createElement("h3", null, "Conversation"),
    detail.transcript?.length ? detail.transcript.map((turn) => renderTurn(turn, detail.wrong)) : createElement("p.banner.note", null, missing));
}

function renderEpisode(run, entry, detail, neighbours) {
  const formatScore = (value) => String(value ?? "unknown");
  const renderNavigationLink = (label, other) => other && createElement("a.button", { href: `#${other.key}` }, label);
  const jumpButton = detail.wrong?.position != null && createElement("button.link", { "data-jump": "" }, "Go to it in the conversation →");
  const scores = entry.outcome === "unscored" ? "" : `official ${formatScore(detail.reward)} · verified ${formatScore(detail.verified)} · `;
  return [
    createElement("header", null,
      createElement("div", null,
        createElement("h2", { id: "episode-title" }, `Task ${entry.task}, trial ${entry.trial} `, createTag(entry.outcome, entry.outcome)),
        createElement("p.muted", null, `${run.name} · ${scores}ended by ${humanize(detail.ending)} `,
          run.labels.map((label) => createTag("caveat", label)))),
      createElement("nav", null,
        renderNavigationLink("← Previous", neighbours[0]),
        renderNavigationLink("Next →", neighbours[1]),
        createElement("button", { "data-close": "", autofocus: "" }, "Close"))),
    createElement("div.panes", null,
      createElement("div.verdict", { tabindex: 0 },
        entry.why && createElement("p.banner.alarm", null,
          entry.cause && createElement("b", null, `${humanize(entry.cause)}: `), entry.why, " ", jumpButton),
        detail.problem && detail.problem !== entry.why && createElement("p.banner", null, detail.problem),
        renderStateDiff(detail),
        renderChecksSection(detail.checks),
        renderReview(detail.review),
        detail.scenario && createCollapsible("Task", createElement("pre", null, detail.scenario)),
        detail.reference?.length > 0 && createCollapsible("Reference calls", detail.reference.map((call) => renderCall(call)))),
      renderConversation(detail)),
  ];
}
