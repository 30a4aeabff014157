// Ports of comparison/index.py, requirements.py and recommendation.py, without DOM access.
// tests/reports/test_controls.py compares their results with Python's.

const MAX_EXHAUSTIVE_CANDIDATES = 50;

const isClose = (a, b) =>
  a === b || (Number.isFinite(a - b) && Math.abs(a - b) <= 1e-9 * Math.max(Math.abs(a), Math.abs(b)));
const exceeds = (value, limit) => value > limit && !isClose(value, limit);
// JSON has no infinity, so an unbounded `high` is null.
const isClearlyLower = (first, second) => exceeds(second.low, first.high ?? Infinity);
const computeJoules = (candidate, volume) => candidate.training.value + volume * candidate.serving.value;
const getScore = (candidate, name) => candidate.scores.find((score) => score.name === name);
const isSatisfied = ({ operator, value }, actual) =>
  !(operator === ">=" ? exceeds(value, actual) : exceeds(actual, value));

function findQualifying(candidates, requirements) {
  return candidates.filter((candidate) =>
    candidate.isEligible && requirements.every((requirement) => {
      const score = getScore(candidate, requirement.score);
      return score && isSatisfied(requirement, score.value);
    }));
}

function rankCandidates(candidates, volume) {
  return candidates.toSorted(
    (a, b) => b.isEligible - a.isEligible || computeJoules(a, volume) - computeJoules(b, volume),
  );
}

function hasCheaperPart(first, second) {
  return isClearlyLower(first.training, second.training) || isClearlyLower(first.serving, second.serving);
}

function selectCheapest(candidates, volume) {
  const ranked = rankCandidates(candidates, volume);
  const maxJoules = computeJoules(ranked[0], volume) * CONSTANTS.maxTieFactor;
  return ranked
    .filter((candidate) => computeJoules(candidate, volume) <= maxJoules)
    .reduce((selected, candidate) =>
      hasCheaperPart(candidate, selected) && !hasCheaperPart(selected, candidate) ? candidate : selected,
    );
}

function computeBreakEvenVolume(first, second) {
  const volume = (second.training.value - first.training.value) / (first.serving.value - second.serving.value);
  return volume > 0 && volume < Infinity ? volume : null;
}

function findSuccessors(current, candidates, volume, isRising) {
  const [part, sign] = isRising ? ["serving", 1] : ["training", -1];
  const successors = [];
  for (;;) {
    const [next] = candidates
      .filter((candidate) => isClearlyLower(candidate[part], current[part]))
      .map((candidate) => ({ candidate, crossing: computeBreakEvenVolume(current, candidate) }))
      .filter(({ crossing }) => crossing)
      .sort((a, b) => sign * (a.crossing - b.crossing));
    if (!next) return successors;
    current = next.candidate;
    volume = (isRising ? Math.max : Math.min)(volume, next.crossing);
    successors.push({ candidate: current, volume });
  }
}

function buildRecommendation(candidates, volume, requirements) {
  const qualifying = findQualifying(candidates, requirements);
  if (!qualifying.length) return { selected: null, ranges: [] };
  const selected = selectCheapest(qualifying, volume);
  const below = findSuccessors(selected, qualifying, volume, false).reverse();
  const above = findSuccessors(selected, qualifying, volume, true);
  const bounds = [0, ...[...below, ...above].map((successor) => successor.volume), null];
  const ranges = [...below, { candidate: selected }, ...above]
    .map(({ candidate }, index) => ({ candidate, minVolume: bounds[index], maxVolume: bounds[index + 1] }))
    .filter((range) => range.minVolume !== range.maxVolume);
  return { selected, ranges };
}

function findLevels(candidates, volume, headline) {
  const sign = headline.lowerIsBetter ? -1 : 1;
  const scored = candidates
    .map((candidate) => ({ candidate, value: getScore(candidate, headline.name)?.value }))
    .filter(({ candidate, value }) => candidate.isEligible && value !== undefined)
    .sort((a, b) =>
      sign * (b.value - a.value) || computeJoules(a.candidate, volume) - computeJoules(b.candidate, volume));
  const levels = [];
  for (const level of scored) {
    const previous = levels.at(-1);
    if (previous && selectCheapest([previous.candidate, level.candidate], volume) === previous.candidate) continue;
    if (previous?.value === level.value) levels.pop();
    levels.push(level);
  }
  return levels.map((level) => level.value).reverse();
}

function listLevelRequirements(candidates, volume, headline) {
  const operator = headline.lowerIsBetter ? "<=" : ">=";
  const createRequirement = (value) => ({ score: headline.name, operator, value });
  const values = new Set(findLevels(candidates, volume ?? 1, headline));
  for (const candidate of volume && candidates.length <= MAX_EXHAUSTIVE_CANDIDATES ? candidates : []) {
    const score = getScore(candidate, headline.name);
    if (!score) continue;
    const { ranges } = buildRecommendation(candidates, volume, [createRequirement(score.value)]);
    if (ranges.some((range) => range.candidate === candidate && (range.maxVolume || Infinity) > 1)) {
      values.add(score.value);
    }
  }
  return [...values].sort((a, b) => (headline.lowerIsBetter ? b - a : a - b)).map(createRequirement);
}

function computeTradeoffRatio(carbonChange, robustnessChange, lowerIsBetter) {
  if (robustnessChange > 0) return carbonChange / robustnessChange;
  const reverseChange = (change) => (change > -1 ? -change / (1 + change) : Infinity);
  const loss = lowerIsBetter ? -robustnessChange : reverseChange(robustnessChange);
  return Number.isFinite(loss) ? loss / reverseChange(carbonChange) : Infinity;
}

// `robustnessChange` is null if the baseline scores 0. Only the sign of the change is then known.
function classify(carbonChange, { robustnessChange, improvement, lowerIsBetter }) {
  const hasLoss = improvement < 0 || exceeds(carbonChange, CONSTANTS.carbonEqualityTolerance);
  const hasGain = improvement > 0 || exceeds(-carbonChange, CONSTANTS.carbonEqualityTolerance);
  if (!(hasLoss && hasGain)) return hasLoss ? "eco-critical" : hasGain ? "eco-ideal" : "eco-neutral";
  if (robustnessChange === null) return "undefined";
  const ratio = computeTradeoffRatio(carbonChange, robustnessChange, lowerIsBetter);
  if (!exceeds(Math.abs(ratio - 1), CONSTANTS.neutralTolerance)) return "eco-neutral";
  return ratio < 1 ? "eco-efficient" : "eco-costly";
}
