# Model-labelled sentences of financial news, with FIRE's types. docs/extraction.md defines the format.
# As in FIRE, a negated or planned relation is labelled like any other: the modality is found later, from the parse.
sentence_count: 1100

entities:
  {company: Company, person: Person, title: Designation, metric: FinancialEntity, shares: FinancialEntity,
   holding: FinancialEntity, money: Money, percent: Quantity, count: Quantity, date: Date, day: Date, place: Location,
   unit: BusinessUnit, sector: Sector, product: Product, buy: Action, bought: Action, acquired: Action,
   purchase: Action, sell: Action, sold: Action}

rules:
  sentence:
    - "@change @end | @change @end | @change @end | @change @end | @deal @end | @deal @end | @deal @end"
    - "@outsider @end | @outsider @end | @employment @end | @employment @end | @other @end"
  end: [". | . | . | . | . | . | . | , the company/report/filing said/showed . | , according to a filing/statement ."]

  # Rises and falls
  change:
    - "@subject @move @level @period @reason | @subject @move @level @period @reason | @subject @move @period"
    - "@subject @move @reason | in/for/during @date , @subject @move @level => Valuein(percent,date) Valuein(money2,date) Valuein(money,date)"
    - "@stock @stock_move @trading | @stock @stock_move @trading"
    - "@company reported/posted/recorded/announced a @percent @rise_noun in @metric @period => Propertyof(metric,company) ValueChangeIncreaseby(metric,percent)"
    - "@company reported/posted/recorded/announced a @percent @fall_noun in @metric @period => Propertyof(metric,company) ValueChangeDecreaseby(metric,percent)"
    - "@company raised/lifted/boosted/increased/grew its @metric by @amount => Propertyof(metric,company) ValueChangeIncreaseby(metric,percent) ValueChangeIncreaseby(metric,money2)"
    - "@company cut/lowered/reduced/slashed/trimmed its @metric by @amount => Propertyof(metric,company) ValueChangeDecreaseby(metric,percent) ValueChangeDecreaseby(metric,money2)"
    - "@subject was/came~in~at/reached/totaled @money , up/an~increase~of/a~rise~of @percent @comparison => Value(metric,money) ValueChangeIncreaseby(metric,percent)"
    - "@subject was/came~in~at/reached/totaled @money , down/a~decrease~of/a~drop~of @percent @comparison => Value(metric,money) ValueChangeDecreaseby(metric,percent)"
    - "@subject @rose @percent /, while/but/and/as @metric2 @fell @percent2 => ValueChangeIncreaseby(metric,percent) ValueChangeDecreaseby(metric2,percent2)"
    - "@subject @fell @percent /, while/but/and/although @metric2 @rose @percent2 => ValueChangeDecreaseby(metric,percent) ValueChangeIncreaseby(metric2,percent2)"
  subject:
    - "@metric | @metric | @metric | @company 's @metric => Propertyof(metric,company) | @metric at @company => Propertyof(metric,company)"
    - "@company said/said~that its/ @metric => Propertyof(metric,company) | the company/group/firm 's @metric"
  move:
    - "@rose //by @amount => ValueChangeIncreaseby(metric,percent) ValueChangeIncreaseby(metric,money2)"
    - "@fell //by @amount => ValueChangeDecreaseby(metric,percent) ValueChangeDecreaseby(metric,money2)"
  stock:
    - "@company /'s @shares => Propertyof(shares,company) | @shares in/of @company => Propertyof(shares,company)"
    - "the/its/the~company~'s @shares"
  stock_move: ["@rose @percent => ValueChangeIncreaseby(shares,percent) | @fell @percent => ValueChangeDecreaseby(shares,percent)"]
  trading:
    - " | on @day => Valuein(percent,day) | in early/late/premarket/afternoon trading | on the news | to @money => Value(shares,money)"
    - "after/following the announcement/results/warning/deal"
  amount: ["@percent | @percent | @percent | @money2"]
  level: [" |  | to @money => Value(metric,money) | to @money from @money3 => Value(metric,money) Value(metric,money3)"]
  period:
    - " |  | @comparison | in/for/during @date => Valuein(percent,date) Valuein(money,date) Valuein(money2,date)"
    - "in/for the @date2 => Valuein(percent,date2) Valuein(money,date2) Valuein(money2,date2)"
  comparison: [" | year on/over year | from/versus a year ago/earlier | compared with the same period"]
  reason:
    - " |  |  |  | , helped/hurt/driven by strong/weak/higher/lower demand | as demand weakened/recovered/slowed/grew"
    - ", beating/missing estimates/expectations | despite a weaker/stronger dollar"
  rose:
    - "rose/increased/gained/surged/soared/advanced/improved/grew/climbed/jumped/rallied/leapt/rebounded/expanded/spiked"
    - "rose/increased/rises/jumps/gains/were~up/is~up/went~up/edged~up/edged~higher/shot~up/closed~up/has~risen/have~grown"
    - "rose/increased/added/swelled/strengthened/ticked~up/will~rise/did~not~rise/is~expected~to~grow/could~increase"
  fell:
    - "fell/decreased/declined/dropped/plunged/slumped/slid/sank/slipped/tumbled/shrank/dipped/eased/plummeted/contracted"
    - "fell/decreased/falls/drops/sinks/were~down/is~down/went~down/edged~down/edged~lower/closed~down/has~fallen/have~dropped"
    - "fell/declined/lost/shed/weakened/retreated/will~fall/did~not~fall/is~expected~to~shrink/could~decline"
  rise_noun: ["rise/increase/jump/gain/surge/improvement"]
  fall_noun: ["fall/decrease/drop/decline/slump/reduction"]

  # Purchases and sales
  deal:
    - "@company @buys @company2 @price @when => ActionBuy(company,company2) Propertyof(buy,company2) Propertyof(bought,company2) Value(company2,money)"
    - "@company @buys @company2 @price @when => ActionBuy(company,company2) Propertyof(buy,company2) Propertyof(bought,company2) Value(company2,money)"
    - "@company2 @passive @acquired by @company @price @when => ActionBuy(company,company2) Propertyof(acquired,company2) Value(company2,money)"
    - "@company2 @passive @acquired by @company @price @when => ActionBuy(company,company2) Propertyof(acquired,company2) Value(company2,money)"
    - "@company2 was @sold to @company @price @when => ActionBuy(company,company2) Propertyof(sold,company2) Value(company2,money)"
    - "@company completed/announced/closed/abandoned the/its @purchase of @company2 @price @when => ActionBuy(company,company2) Propertyof(purchase,company2) Value(company2,money)"
    - "@company denied/said/confirmed /that it /had @acquired @company2 @price => ActionBuy(company,company2) Propertyof(acquired,company2) Value(company2,money)"
    - "if @company @bought @company2 , regulators/investors/rivals will/would/may object/respond => ActionBuy(company,company2) Propertyof(bought,company2)"
    - "@company @sells @company2 to @company3 @price @when => ActionSell(company,company2) ActionBuy(company3,company2) Propertyof(sell,company2) Propertyof(sold,company2) Value(company2,money)"
    - "@company @sells its @unit to @company3 @price @when => ActionSell(company,unit) ActionBuy(company3,unit) Propertyof(sell,unit) Propertyof(sold,unit) Value(unit,money)"
    - "@company @buys @company2 from @company3 @price => ActionBuy(company,company2) ActionSell(company3,company2) Propertyof(buy,company2) Propertyof(bought,company2) Value(company2,money)"
    - "@company @buys @stake @price @when => ActionBuy(company,holding) Propertyof(buy,holding) Propertyof(bought,holding) Value(holding,money)"
    - "@person @buys @stake @price @when => ActionBuy(person,holding) Propertyof(buy,holding) Propertyof(bought,holding) Value(holding,money)"
    - "@person @sells @stake @price @when => ActionSell(person,holding) Propertyof(sell,holding) Propertyof(sold,holding) Value(holding,money)"
  buys: ["@bought | @bought | has/had/recently @bought | @modal @buy"]
  sells: ["@sold | @sold | @modal @sell"]
  modal:
    - "will/may/could/might/would | did/will/does not | did/does n't | plans/agreed/intends/offered/wants/expects/hopes to"
    - "failed/refused/declined to | is in talks to | has agreed to | has no plans to"
  passive: ["was/was/was/has~been/will~be/was~not/was~never/could~be"]
  stake:
    - "/the/more/his/her/a @holding in/of @company2 => Propertyof(holding,company2) | @company2 @holding => Propertyof(holding,company2)"
    - "@count @holding of @company2 => Propertyof(holding,company2) Quantity(holding,count)"
    - "a @percent @holding in @company2 => Propertyof(holding,company2) Value(holding,percent)"
  price: [" |  | for @money | for @money | for @money in cash | in a deal worth/valued~at @money"]
  when:
    - " |  | in @date => Actionin(buy,date) Actionin(bought,date) Actionin(acquired,date) Actionin(purchase,date) Actionin(sell,date) Actionin(sold,date) Valuein(money,date)"
    - "on @day => Actionin(buy,day) Actionin(bought,day) Actionin(acquired,day) Actionin(purchase,day) Actionin(sell,day) Actionin(sold,day) Valuein(money,day)"
  buy: [buy/acquire/purchase/acquire/take~over]
  bought: [bought/acquired/purchased/acquired/buys/acquires/took~over]
  acquired: [acquired/bought/purchased/acquired/taken~over]
  purchase: [acquisition/purchase/takeover]
  sell: [sell/sell/divest]
  sold: [sold/sold/sold/divested/offloaded]

  # A person and a company: with employment, and without it
  employment:
    - "@person is/was/became/remains/is~not /the @title of/at @company @tail => Employeeof(person,company) Designation(person,title)"
    - "@employee @speaks | @employee @speaks"
    - "demand is strong/weak , said @person , /a/the @title of/at/for @company => Employeeof(person,company) Designation(person,title)"
    - "@employee @acts_on @company2 @tail"
    - "@company named/appointed/promoted/hired/elected/recruited/chose/tapped/picked @person /as/as~its/as~its~new @title @tail => Employeeof(person,company) Designation(person,title)"
    - "@person joined/joins/will~join/left/quit @company as @title @tail => Employeeof(person,company) Designation(person,title)"
    - "@person resigned/retired/stepped~down/served/took~over/was~appointed as @title of @company @tail => Employeeof(person,company) Designation(person,title)"
    - "@person works~for/works~at/worked~at/joined/runs/leads/heads/is~employed~by/was~hired~by/retired~from/has~led @company @tail => Employeeof(person,company)"
    - "@company hired/employs/fired/dismissed/promoted @person @tail => Employeeof(person,company)"
  employee:
    - "@company /'s @title @person => Employeeof(person,company) Designation(person,title)"
    - "@person , /the/a @title of/at/for/with @company , => Employeeof(person,company) Designation(person,title)"
    - "@person , who runs/leads/heads/works~at @company , => Employeeof(person,company)"
  speaks: ["said the outlook was good/uncertain | declined to comment | will retire/step~down @tail | spoke to investors/reporters @tail"]
  outsider:
    - "@named @acts_on @company @tail | @named @acts_on @company @tail | @named @acts_on @company @tail"
    - "@company sued/accused/thanked/paid/banned/refunded/contacted/apologised~to/settled~with/responded~to/was~sued~by/was~praised~by @person @tail"
    - "@named said/thinks/believes/argued/wrote/claimed /that @company was/is/looks overvalued/cheap/in~trouble/too~big"
    - "@named , a customer/critic/neighbour/fan/rival of @company , @speaks"
    - "@named owns/holds/inherited/shorted @stake => Propertyof(holding,company2)"
  named: ["@person | @person | @person | investor/activist/billionaire/Judge/Governor/Mayor/Representative/journalist @person"]
  acts_on:
    - "accused/praised/attacked/blamed/questioned/investigated/fined/visited/warned/downgraded/recommended/boycotted/sued"
    - "defended/mocked/toured/thanked/called/mentioned/likes/distrusts/slammed/is~suing/has~challenged/ordered~an~audit~of"
    - "wrote~about/complained~about/spoke~about/ruled~against/bet~against/testified~against/invested~in/borrowed~from"
    - "filed~a~lawsuit~against/wrote~a~letter~to/opened~an~account~at/won~a~case~against/shops~at/met~with/owes~money~to"
  tail: [" |  | in @date | on @day | after a long dispute/search/review | over its/the fees/record/conduct | in an interview"]

  other:
    - "@company , a @sector , is based/headquartered in @place => Sector(company,sector) Locatedin(company,place)"
    - "@company is a subsidiary/unit/division of @company2 => Subsidiaryof(company,company2)"
    - "@company makes/produces/supplies @product => Productof(product,company)"
    - "@company reported/posted/had @metric of @money @period => Propertyof(metric,company) Value(metric,money)"
    - "@company competes~with/sued/partnered~with/outperformed/criticized @company2 @tail"
    - "@subject @rose @percent after/in two/three/five slow/strong/difficult years/months => ValueChangeIncreaseby(metric,percent)"

  # Entities
  company: ["@stem | @stem | @stem @kind | @stem @kind | @stem @suffix | @stem @kind @suffix | @known | @known | @known"]
  stem:
    - "@onset+@coda | @onset+@coda | @onset+@coda"
    - "Summit/Harbor/Crown/Pioneer/Atlas/Granite/Beacon/Liberty/Pacific/Northern/United/First/Silver/Blue~Ridge/Red~Oak/General"
  onset: [Al/Bel/Cal/Dar/Ever/Fen/Gal/Hart/Iron/Kes/Lum/Mer/Nex/Or/Pel/Quin/Ros/Syn/Tel/Ul/Ver/West/Xan/Zen/Ash/Black/Stone]
  coda: [tex/ora/wick/ford/gen/ix/ion/field/ara/mont/tron/via/ex/dale/gate/co/is/point/line/tech/on/ley/bridge/um]
  kind: [Bank/Motors/Energy/Foods/Labs/Capital/Media/Airlines/Software/Steel/Pharma/Retail/Mining/Systems/Holdings/Group/Insurance/Logistics/Brands/Health]
  suffix: [Inc./Corp./Ltd./Co./plc/AG/LLC/Corporation]
  known:
    - Apple/Google/Tesla/Netflix/Oracle/Boeing/Nike/Disney/Walmart/Toyota/Siemens/Nestle/Shell/BP/IBM/HSBC/Nvidia/Uber/Sony/Ford
    - Samsung/Unilever/Chevron/Merck/Adobe/Cisco/Airbus/Barclays/Goldman~Sachs/General~Motors/Deutsche~Bank/Home~Depot/Meta/Visa
  person: ["@first @last | @first @last | @first @last | @first @last | Mr./Ms./Mrs./Dr. @last | @rare_first @last | @rare_first @rare_last | @first @rare_last"]
  rare_first: ["@syllable+a/@syllable+ia/@syllable+o/@syllable+en/@syllable+el/@syllable+ina/@syllable+an/@syllable+y"]
  rare_last: ["@syllable+son/@syllable+er/@syllable+ez/@syllable+ski/@syllable+man/@syllable+ini/@syllable+berg/@syllable"]
  syllable: [Ad/Bren/Cor/Dal/Ed/Far/Gar/Hal/Is/Jor/Kat/Len/Mar/Nor/Ol/Pet/Ren/Sal/Tor/Val/Wil/Yas/Zar]
  first:
    - James/Robert/Michael/David/Thomas/Kevin/Brian/Peter/Henry/Susan/Karen/Laura/Helen/Emma/Julia/Rachel/Elena/Priya/Wei/Omar
    - Carlos/Sofia/Hans/Pierre/Ingrid/Tariq/Mei/Kofi/Nadia/Viktor/Amara/Felix/Grace/Hugo/Leila/Marcus/Noor/Oscar/Ruth/Simon/Tessa
  last:
    - Smith/Brown/Miller/Wilson/Taylor/Clark/Walker/Young/Chen/Patel/Kim/Garcia/Novak/Rossi/Schmidt/Dubois/Tanaka/Silva/Khan/Cohen
    - Larsen/Mensah/Ivanov/Murphy/Kowalski/Nguyen/Haddad/Moreau/Fischer/Costa/Adeyemi/Bennett/Sato/Romero/Hughes/Banerjee/Olsen/Price
  title:
    - chief~executive/chief~executive~officer/CEO/CFO/chief~financial~officer/chairman/chairwoman/president/director/finance~chief
    - founder/vice~president/general~counsel/managing~director/analyst/spokeswoman/engineer/economist/chief~operating~officer/spokesman/manager
  metric:
    - revenue/revenues/sales/profit/earnings/net~income/net~profit/operating~income/net~sales/turnover/EBITDA/costs/expenses
    - operating~margin/gross~margin/free~cash~flow/debt/deposits/orders/dividend/exports/pretax~profit/earnings~per~share/spending
    - quarterly~revenue/annual~profit/operating~costs/advertising~revenue/same~-~store~sales/net~loss/bookings/production/output/prices
  shares: [shares/shares/stock/share~price/stock~price]
  holding: [shares/shares/stake/stake/stock/bonds/holding]
  money: ["$/$/$/€/£ @number million/billion | $/$/£ @number+@scale | @number million/billion euros/dollars/yen | $ @number"]
  scale: [bn/m/B/M]
  percent: ["@number %/%/%/percent | @number %/%/percent/per~cent"]
  number: ["@digit | @digit+@digit | @digit+.+@digit | @digit+@digit+.+@digit"]
  digit: [1/2/3/4/5/6/7/8/9]
  count: ["@digit+,000 | @digit+@digit+,500 | @digit million"]
  date: ["200+@digit/201+@digit/202+@digit | 200+@digit/201+@digit/202+@digit | @month | @month 202+@digit | fiscal 202+@digit | first/second/third/fourth quarter"]
  month: [January/February/March/April/May/June/July/August/September/October/November/December]
  day: ["Monday/Tuesday/Wednesday/Thursday/Friday | Monday/Tuesday/Wednesday/Thursday/Friday | @month @digit"]
  place: [London/Chicago/Texas/Toronto/Munich/Osaka/Denver/Lyon/California]
  unit: [retail/chemicals/packaging/software/consumer/European division/business/unit | plant/refinery/mine/factory/stores]
  sector: [chipmaker/retailer/bank/insurer/drugmaker/software~company/lender/carmaker]
  product: [batteries/engines/chips/vaccines/trucks/solar~panels/medical~devices]
