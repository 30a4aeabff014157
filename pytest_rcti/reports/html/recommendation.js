// A port of reports/recommendation.py. `ranking` has the volume that the reader chose.

const MAX_LEVELS = 8;
const MAX_LISTED_NAMES = 4;

const formatRequirement = ({ score, operator, value }) => `${score}${operator}${Number(value.toPrecision(12))}`;
const formatAtVolume = ({ volume, unit }) => (volume ? ` at ${formatCount(volume)} ${unit}s` : "");
const formatBreakEvenVolume = (volume) => formatCount(Number(formatSignificant(volume)));
// Merged runs are ranked on one scale, but their values are shown as they were measured.
const computeMeasuredJoules = (candidate, volume) => computeJoules(candidate, volume ?? 1) / candidate.scale;
const computeGrams = (candidate, volume) => computeMeasuredJoules(candidate, volume) * candidate.gramsPerJoule;

function formatRecommendation(ranking, requirements) {
  if (!requirements.length) return formatLevels(ranking);
  const { selected, ranges } = buildRecommendation(ranking.candidates, ranking.volume ?? 1, requirements);
  const constraints = requirements.map(formatRequirement).join(" and ");
  if (!selected) {
    return [`Recommendation: no defence qualifies for ${constraints}`, ...formatBestValues(ranking, requirements)];
  }
  const ties = formatTies(ranking, selected, requirements);
  return [
    `Recommendation: ${formatEntry(ranking, selected)} is the cheapest with ${constraints}${formatAtVolume(ranking)}`,
    ranges.length > 1
      ? `by volume: ${formatRanges(ranking, ranges).join("; ")}`
      : ranking.volume && "no other that qualifies is measurably cheaper at any volume",
    ties && `the same cost within the intervals: ${ties}`,
    ...requirements.map((requirement) => formatUncertainty(selected, requirement)),
  ].filter(Boolean);
}

function formatLevels(ranking) {
  const { candidates, headline } = ranking;
  const levels = listLevelRequirements(candidates, ranking.volume, headline);
  const isSampled = levels.length > MAX_LEVELS;
  const getSample = (_, index) => levels[Math.floor((index * (levels.length - 1)) / (MAX_LEVELS - 1))];
  const lines = (isSampled ? Array.from({ length: MAX_LEVELS }, getSample) : levels).map((requirement) => {
    const { selected: candidate, ranges } = buildRecommendation(candidates, ranking.volume ?? 1, [requirement]);
    const ties = formatTies(ranking, candidate, [requirement]);
    return [
      `${requirement.operator} ${formatNumber(requirement.value)}: ${formatEntry(ranking, candidate)}`,
      ...formatRanges(ranking, ranges.filter((range) => range.candidate !== candidate)),
      ...(ties ? [`tied with ${ties}`] : []),
    ].join("; ");
  });
  return [
    `Recommendation: the cheapest for each level of ${headline.name}${formatAtVolume(ranking)}`,
    ...lines,
    ...(isSampled ? [`${MAX_LEVELS} of ${levels.length} levels are listed: select any with --rcti-require`] : []),
  ];
}

function formatEntry(ranking, candidate) {
  const details = [
    !candidate.comparison && "the baseline",
    `${formatMass(computeGrams(candidate, ranking.volume))} CO2`,
    candidate.hasFailed && "failed a gate",
  ];
  return `${candidate.name} (${details.filter(Boolean).join(", ")})`;
}

function formatRanges(ranking, ranges) {
  return ranges
    .filter(({ maxVolume }) => maxVolume === null || maxVolume > 1)
    .map(({ candidate, minVolume, maxVolume }) => {
      const low = formatBreakEvenVolume(Math.max(minVolume, 1));
      const high = maxVolume && formatBreakEvenVolume(maxVolume);
      const volumes = !high ? `above ${low}` : minVolume <= 1 ? `below ${high}` : `from ${low} to ${high}`;
      return `${candidate.name} ${volumes} ${ranking.unit}s`;
    });
}

function formatTies(ranking, selected, requirements) {
  const names = findQualifying(ranking.candidates, requirements)
    .filter((other) => other !== selected && !hasCheaperPart(selected, other) && !hasCheaperPart(other, selected))
    .map((other) => other.name);
  return formatNameList(names, MAX_LISTED_NAMES);
}

function formatUncertainty(candidate, requirement) {
  const { value, low, high } = getScore(candidate, requirement.score);
  if (isSatisfied(requirement, low) && isSatisfied(requirement, high ?? Infinity)) return "";
  const bounds = `${formatNumber(low)} to ${high === null ? "inf" : formatNumber(high)}`;
  return `${formatRequirement(requirement)} is uncertain: it scores ${formatNumber(value)}, with a 95% interval from ${bounds}`;
}

function formatBestValues(ranking, requirements) {
  const eligible = findQualifying(rankCandidates(ranking.candidates, ranking.volume ?? 1), []);
  return requirements.map((requirement) => {
    const others = requirements.filter((other) => other !== requirement);
    const matching = findQualifying(eligible, others);
    const sign = requirement.operator === ">=" ? -1 : 1;
    const [best] = (matching.length ? matching : eligible)
      .map((candidate) => ({ name: candidate.name, value: getScore(candidate, requirement.score)?.value }))
      .filter(({ value }) => value !== undefined)
      .sort((a, b) => sign * (a.value - b.value));
    if (!best) return `no eligible test of this baseline has the score ${requirement.score}`;
    const condition = others.length && matching.length ? " that meets the other requirements" : "";
    return `the best ${requirement.score}${condition} is ${formatNumber(best.value)} (${best.name})`;
  });
}
